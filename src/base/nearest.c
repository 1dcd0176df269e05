#include "base/nearest.h"

#include <ctype.h>
#include <string.h>

#include "base/size.h"

enum { LONGEST = 128 }; // what follows is not compared

static int edit_distance(const char *a, const char *b) {
    const int n = (int)strnlen(a, LONGEST), m = (int)strnlen(b, LONGEST);
    int row[LONGEST + 1];
    for (int j = 0; j <= m; j++) row[j] = j;
    for (int i = 1; i <= n; i++) {
        int diagonal = row[0];
        row[0] = i;
        for (int j = 1; j <= m; j++) {
            const bool differ = tolower((uint8_t)a[i - 1]) != tolower((uint8_t)b[j - 1]);
            const int by_gap = QY_MIN(row[j], row[j - 1]) + 1, by_swap = diagonal + differ;
            diagonal = row[j];
            row[j] = QY_MIN(by_gap, by_swap);
        }
    }
    return row[m];
}

void qy_nearest_offer(qy_nearest *nearest, const char *name) {
    const int distance = edit_distance(nearest->typed, name);
    if (nearest->best && distance >= nearest->distance) return;
    nearest->best = name;
    nearest->distance = distance;
}
