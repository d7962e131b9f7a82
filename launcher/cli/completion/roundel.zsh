#compdef roundel horovodrun
# Completes roundel and horovodrun in zsh. The program itself says what fits.
_roundel() {
  local program=${${words[1]/#\~\//$HOME/}/%horovodrun/roundel}
  local -a answer=("${(@f)$($program completion --for "${(@Q)words[1,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  compset -P 1 '-*='
  case $answer[1] in
    words) compadd -- $answer[2,-1] ;;
    files) _files ;;
    folders) _files -/ ;;
    command) _alternative 'commands:command:_command_names -e' 'files:file:_files' ;;
  esac
}
# Loaded from fpath, this file is the function's body.
if [[ $funcstack[1] == _roundel ]]; then _roundel "$@"; else compdef _roundel roundel horovodrun; fi
