// The nearest name is the one that the fewest edits lead to.
#include "base/nearest.h"

#include <ctype.h>
#include <string.h>

#include "base/size.h"

enum { LONGEST = 128 }; // what follows is not compared

static bool same(char a, char b) { return tolower((uint8_t)a) == tolower((uint8_t)b); }

// Insertions, deletions, replacements and swaps of neighbours.
static int edit_distance(const char *a, const char *b) {
    const int n = (int)strnlen(a, LONGEST), m = (int)strnlen(b, LONGEST);
    int rows[3][LONGEST + 1] = {0};
    for (int j = 0; j <= m; j++) rows[0][j] = j;
    for (int i = 1; i <= n; i++) {
        int *row = rows[i % 3];
        const int *last = rows[(i + 2) % 3], *before_last = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= m; j++) {
            row[j] =
                QY_MIN(QY_MIN(last[j], row[j - 1]) + 1, last[j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                row[j] = QY_MIN(row[j], before_last[j - 2] + 1);
        }
    }
    return rows[n % 3][m];
}

void qy_nearest_offer(qy_nearest *nearest, const char *name) {
    const int distance = edit_distance(nearest->typed, name);
    if (nearest->best && distance >= nearest->distance) return;
    nearest->best = name;
    nearest->distance = distance;
}
