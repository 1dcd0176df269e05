// Names come from users' files and may hold anything. These overwrite the harmful bytes with '?'.
#pragma once

// For JSON, which can escape every character but has no way to say a malformed one.
void qy_mend_utf8(char *text);

// For a terminal: also control characters, and those that reorder the text around them.
void qy_mend_line(char *text);
void qy_mend_lines(char *text); // spares line ends
