#include "cli/draft_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/fatal_signals.h"
#include "core/grow.h"

#define EARLIER "earlier-" /* starts the name that a replaced file has in the draft */

static fa_path unfinished;

/* It runs in a signal handler too, where readdir must not. */
static void remove_unfinished(void)
{
    _Alignas(struct dirent64) char entries[4096];
    int fd = open(unfinished.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    for (long size; fd >= 0 && (size = syscall(SYS_getdents64, fd, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            unlinkat(fd, entry->d_name, 0);
            at += entry->d_reclen;
        }
    }
    if (fd >= 0) {
        close(fd);
    }
    rmdir(unfinished.text);
}

static void remove_and_exit(int number)
{
    remove_unfinished();
    raise(number);
}

bool fa_draft_folder_begin(fa_draft_folder *self, const char *folder, fa_error *err)
{
    *self = (fa_draft_folder){fa_path_of("%s", folder)};
    fa_path path = fa_path_of("%s/.fedagg-draft-XXXXXX", folder);
    if (!fa_fs_make_directory(folder, err)) {
        return false;
    }
    sigset_t before = fa_signals_block();
    bool ok = mkdtemp(path.text) || fa_fail_errno(err, "cannot write in %s", folder);
    if (ok) {
        unfinished = self->path = path;
        fa_signals_catch_fatal(remove_and_exit);
    }
    fa_signals_restore(&before);
    return ok;
}

void fa_draft_folder_end(fa_draft_folder *self)
{
    if (*self->path.text) {
        remove_unfinished();
    }
    unfinished = self->path = (fa_path){0};
}

/* ---- Committing */

typedef struct {
    char name[NAME_MAX + 1];
    bool arrives;
} move;

typedef struct {
    const fa_draft_folder *draft;
    const char *entry;
    bool (*is_stale)(const char *name);
    move *moves;
    size_t count, capacity;
} plan;

static bool add_move(plan *self, const char *name, bool arrives, fa_error *err)
{
    if (!FA_GROW(self->moves, self->count, self->capacity, err)) {
        return false;
    }
    move *added = &self->moves[self->count++];
    *added = (move){.arrives = arrives};
    memcpy(added->name, name, strnlen(name, NAME_MAX));
    return true;
}

static bool plan_departure(plan *self, const char *name, fa_error *err)
{
    struct stat status;
    fa_path path = fa_path_of("%s/%s", self->draft->folder.text, name);
    if (lstat(path.text, &status) != 0) {
        return true;
    }
    return S_ISDIR(status.st_mode)
               ? fa_fail(err, FA_INVALID, "cannot replace %s, which is a folder; move it away", path.text)
               : add_move(self, name, false, err);
}

static bool visit_old(void *context, const char *name, fa_error *err)
{
    plan *self = context;
    bool is_replaced = access(fa_path_of("%s/%s", self->draft->path.text, name).text, F_OK) == 0;
    return strcmp(name, self->entry) == 0 || !(is_replaced || self->is_stale(name)) ||
           plan_departure(self, name, err);
}

static bool visit_new(void *context, const char *name, fa_error *err)
{
    plan *self = context;
    return strcmp(name, self->entry) == 0 || add_move(self, name, true, err);
}

static bool make_move(const fa_draft_folder *draft, const move *step, bool undo, fa_error *err)
{
    fa_path outside = fa_path_of("%s/%s", draft->folder.text, step->name);
    fa_path inside = fa_path_of("%s/%s%s", draft->path.text, step->arrives ? "" : EARLIER, step->name);
    return step->arrives != undo ? fa_fs_move(inside.text, outside.text, err)
                                 : fa_fs_move(outside.text, inside.text, err);
}

static bool make_moves(fa_draft_folder *self, const plan *planned, fa_error *err)
{
    size_t made = 0;
    while (made < planned->count && make_move(self, &planned->moves[made], false, err)) {
        made++;
    }
    if (made == planned->count) {
        return fa_fs_sync_directory(self->folder.text, err);
    }
    for (fa_error ignored; made > 0; made--) {
        if (!make_move(self, &planned->moves[made - 1], true, &ignored)) {
            fa_error_prefix(err, "the earlier files are now in %s", self->path.text);
            unfinished = self->path = (fa_path){0}; /* so that nothing removes them */
            break;
        }
    }
    return false;
}

bool fa_draft_folder_commit(fa_draft_folder *self, const char *entry, bool (*is_stale)(const char *name),
                            fa_error *err)
{
    plan planned = {self, entry, is_stale};
    sigset_t before = fa_signals_block();
    bool ok = plan_departure(&planned, entry, err) &&
              fa_fs_list(self->folder.text, visit_old, &planned, err) &&
              fa_fs_list(self->path.text, visit_new, &planned, err) && add_move(&planned, entry, true, err) &&
              make_moves(self, &planned, err);
    fa_signals_restore(&before);
    free(planned.moves);
    return ok;
}
