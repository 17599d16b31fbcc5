# shellcheck shell=bash
# run_cases SUITE FOLDER [NAME...]: runs the named functions, or else all that start with test_.
# Each gets an empty folder under FOLDER, follows set_up if there is one, and stops at its first
# failed command. One line gives each verdict, and a failure's trace follows it.
run_cases() {
  local suite=$1 folder=$2 names=("${@:3}") name status=0
  ((${#names[@]})) || mapfile -t names < <(compgen -A function test_)
  for name in "${names[@]}"; do
    mkdir "$folder/$name"
    # Not the condition of an if, where bash would ignore set -e.
    (
      set -e
      cd "$folder/$name"
      if declare -F set_up; then set_up; fi
      set -x
      "$name"
    ) >"$folder/log" 2>&1
    case $? in
      0) echo "passed $suite $name" ;;
      *) echo "failed $suite $name" && sed 's/^/    /' "$folder/log" && status=1 ;;
    esac
  done
  return "$status"
}
