"""What runs learn: STATE.md, Skills, and the decisions about them."""
