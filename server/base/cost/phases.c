#include "server/base/cost/phases.h"

#include <string.h>

static fa_phase *find(fa_phase *parent, const char *name)
{
    fa_phase *first = parent->child;
    /* Names are nearly always the same literal, so their addresses are tried first. */
    for (fa_phase *phase = first; phase; phase = phase->sibling) {
        if (phase->name == name) {
            return phase;
        }
    }
    for (fa_phase *phase = first; phase; phase = phase->sibling) {
        if (strcmp(phase->name, name) == 0) {
            return phase;
        }
    }
    return NULL;
}

static fa_phase *add(fa_phases *phases, fa_phase *parent, const char *name)
{
    size_t index = phases->count;
    if (index == FA_MAX_PHASES) {
        return NULL;
    }
    fa_phase *phase = &phases->all[index];
    phase->name = name;
    phase->sibling = parent->child;
    phase->index = (uint8_t)index;
    phase->path = fa_name_path(parent->path.text, name);
    /* These two stores publish it. */
    phases->count = index + 1;
    parent->child = phase;
    return phase;
}

fa_phase *fa_phases_child(fa_phases *phases, fa_phase *parent, const char *name)
{
    if (!parent) {
        return NULL;
    }
    fa_phase *phase = find(parent, name);
    if (!phase) {
        pthread_mutex_lock(&phases->growing);
        phase = find(parent, name);
        phase = phase ? phase : add(phases, parent, name);
        pthread_mutex_unlock(&phases->growing);
    }
    return phase;
}
