# Completes roundel and horovodrun in fish. The program itself says what fits.
function __roundel_complete
    set -l words (commandline --tokenize --current-process --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex 'horovodrun$' roundel -- $words[1] | string replace --regex '^~/' $HOME/)
    set -l answer ($program completion --for $words "$typed" 2>/dev/null)
    set -l flag (string match --regex -- '^-[^=]*=' "$typed")
    set -l value (string replace --regex -- '^-[^=]*=' '' "$typed")
    set -l candidates
    switch "$answer[1]"
        case words
            set candidates $answer[2..]
        case files
            set candidates (__fish_complete_path "$value")
        case folders
            set candidates (__fish_complete_directories "$value")
        case command
            set candidates (__fish_complete_path "$value") (__fish_complete_command)
    end
    string join -- \n "$flag"$candidates
end
complete --command roundel --command horovodrun --no-files --arguments '(__roundel_complete)'
