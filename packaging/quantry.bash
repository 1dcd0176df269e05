# Completion for bash. The command knows its own options; where it offers nothing, files are.
_quantry() {
    mapfile -t COMPREPLY < <("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _quantry quantry
