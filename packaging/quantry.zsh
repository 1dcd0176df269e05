#compdef quantry
# Completion for zsh. The command knows its own options; where it offers nothing, files are.
local -a before offers
before=("${(@)words[2,CURRENT-1]}")
compset -P 1 '--*=' && before+=("${IPREFIX%=}")
offers=(${(f)"$("$words[1]" --complete "${(@)before}" "$PREFIX" 2>/dev/null)"})
compadd -a offers || _files
