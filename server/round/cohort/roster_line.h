/* One line of a roster, as a person types it or a spreadsheet saves it. It does no I/O, and any thread may
 * call. */
#pragma once

#include "fedagg/error.h"

/* Finds the name in a line of UTF-8, which it changes in place. `name` gets a pointer into the line, or NULL
 * if the line is blank or a comment. It fails if the line could be meant in more than one way. `is_first`
 * says that no line before it had a name. */
bool fa_roster_line_read(char *line, bool is_first, char **name, fa_error *err);

/* Cuts the blanks and empty cells off both ends of a line, in place, and returns what is left. */
char *fa_roster_line_trim(char *start);
