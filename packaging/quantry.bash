# Completion for bash. The command knows its own options; where it offers nothing, files are.
_quantry() {
    local word words=()
    # bash makes three words of --name=value.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == = ]] || words+=("$word")
    done
    word=${COMP_WORDS[COMP_CWORD]}
    [[ $word == = ]] && word=
    mapfile -t COMPREPLY < <("$1" --complete "${words[@]}" "$word" 2>/dev/null)
}
complete -o default -F _quantry quantry
