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
export RUNFILES_DIR="$root" PYTHONDONTWRITEBYTECODE=1
# For sitecustomize.py.
export RULES_PYTORCH_LAUNCH_ROOT="$root" RULES_PYTORCH_LAUNCH_INHERITED="${PYTHONPATH-}"
export RULES_PYTORCH_LAUNCH_IMPORTS=%IMPORTS% RULES_PYTORCH_LAUNCH_SITES=%SITES%
export RULES_PYTORCH_LAUNCH_PACKAGES="${TORCH_DEPLOY_PACKAGES-}"
case $root in
  # PYTHONPATH cannot hold such a folder, so the hook comes from the user's site-packages.
  *:*) unset PYTHONNOUSERSITE && export PYTHONUSERBASE="$root"/%USER_BASE% ;;
  *) export PYTHONNOUSERSITE=1 PYTHONPATH=%PYTHONPATH%"${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
%ASAN%
exec %COMMAND% "$@"
