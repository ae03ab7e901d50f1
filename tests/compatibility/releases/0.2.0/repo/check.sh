read -r seen < answer.txt; echo "the answer is $seen"; test "$seen" = 42 || mark='<failure/>'
report=${LOOPWRIGHT_REPORTS:+$LOOPWRIGHT_REPORTS/out/answer.xml}
echo "<testsuite><testcase name='is_right'>$mark</testcase></testsuite>" > "${report:-/dev/null}"
test -z "$mark"
