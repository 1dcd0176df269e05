#compdef quantry
# Completion for zsh. The command knows its own options; where it offers nothing, files are.
local -a offers
offers=(${(f)"$("$words[1]" --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
compadd -a offers || _files
