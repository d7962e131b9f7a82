# shellcheck shell=bash
# Completes roundel and horovodrun in bash. The program itself says what fits.
_roundel() {
  local words=() answer=() line=${COMP_LINE:0:COMP_POINT} piece index
  # Bash cuts words at '=' and ':', so join the pieces that no blank parts.
  for ((index = 0; index <= COMP_CWORD; ++index)); do
    if ((index == 0)) || [[ $line == [[:space:]]* ]]; then words+=(''); fi
    line=${line#"${line%%[![:space:]]*}"}
    piece=${COMP_WORDS[index]-}
    ((index < COMP_CWORD)) || piece=$line
    words[${#words[@]} - 1]+=$piece
    line=${line:${#piece}}
  done

  local program=${1/#\~\//$HOME/}
  if [[ ${program##*/} == horovodrun ]]; then program=${program%horovodrun}roundel; fi
  mapfile -t answer < <("$program" completion --for "${words[@]}" 2>/dev/null)
  COMPREPLY=()
  case ${answer[0]-} in
    words) COMPREPLY=("${answer[@]:1}") ;;
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    command)
      compopt -o default -o filenames
      if [[ $2 && $2 != */* ]]; then mapfile -t COMPREPLY < <(compgen -c -f -- "$2"); fi
      ;;
  esac
}
complete -F _roundel roundel horovodrun
