#!/bin/sh
# Starts the configured Python with a target's imports. Needs no other program, and no variable.
case $0 in
  /*) self=$0 ;;
  *) self=$PWD/$0 ;;
esac
name=%NAME%
for root in "$self.runfiles" "${self%/"$name"}" "${RUNFILES_DIR-}" "${TEST_SRCDIR-}" "${self%.runfiles/*}.runfiles"; do
  [ -e "$root/$name" ] && break
done
if [ ! -e "$root/$name" ]; then
  echo "$self: cannot find its runfiles. Keep the folder $self.runfiles beside it." >&2
  exit 1
fi
# A remote worker may run in /, and for Python, //folder is not /folder.
case $root in //*) root=${root#/} ;; esac
unset PYTHONHOME
export RUNFILES_DIR="$root" PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1
export PYTHONPATH=%IMPORTS%"${PYTHONPATH:+:$PYTHONPATH}"
sites=%SITES%
export RULES_PYTORCH_SITES="${TORCH_DEPLOY_PACKAGES:-$sites}"
exec %COMMAND% "$@"
