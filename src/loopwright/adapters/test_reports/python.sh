# Stands in for Python and its launchers on PATH, since scripts overwrite PYTHONPATH, which holds the hook.
case :${PYTHONPATH:-}: in
*":$folder/python:"*) ;;
*) export PYTHONPATH="$folder/python${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
PATH=${PATH//"$folder/python:"/} # A version manager would find this script again.
exec "$real" "$@"
