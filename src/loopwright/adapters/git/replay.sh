# A filter for the scratch repository: `replay.sh clean|smudge PATH`. It repeats what the owner's filter gave
# at the checkout, and passes anything else through.
set -e
folder=${0%/*}
input=$(mktemp)
trap 'rm -f "$input"' EXIT
cat > "$input"
id=$(git hash-object --no-filters "$input")
if [ "$1" = smudge ] && [ -f "$folder/$id" ]; then
    cat "$folder/$id"
elif [ "$1" = clean ] && row=$(grep -aF -m 1 -e " $id $2" "$folder/list"); then
    git cat-file blob "${row%% *}"
else
    cat "$input"
fi
