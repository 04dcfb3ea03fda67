#include "server/round/secure/group.h"

#include <stdlib.h>
#include <string.h>

static int compare_name(const void *name, const void *member)
{
    return strcmp(name, ((const fa_group_member *)member)->name);
}

fa_group_member *fa_group_find(const fa_group *group, const char *name)
{
    return bsearch(name, group->members, group->member_count, sizeof *group->members, compare_name);
}

size_t fa_group_answers(const fa_group *group, fa_group_phase phase, const fa_group_member **members)
{
    size_t count = 0;
    for (size_t i = 0; i < group->member_count; i++) {
        if (members && group->members[i].answered[phase]) {
            members[count] = &group->members[i];
        }
        count += group->members[i].answered[phase];
    }
    return count;
}

const char *fa_group_phase_name(fa_group_phase phase)
{
    static const char *const names[] = {"advertise", "share",  "upload", "confirm",
                                        "unmask",    "unmask", "summed", "failed"};
    return names[phase];
}

size_t fa_group_dropouts(const fa_group *group, const char **names, size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < group->member_count; i++) {
        if (group->members[i].has_dropped && count++ < most) {
            names[count - 1] = group->members[i].name;
        }
    }
    return count;
}
