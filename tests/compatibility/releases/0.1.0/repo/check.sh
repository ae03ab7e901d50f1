echo "the answer is $(cat answer.txt)"; test "$(cat answer.txt)" = 42
