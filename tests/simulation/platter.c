#include "platter.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/fs.h"
#include "story.h"

enum {
    LONGEST_PATH = 128,
    MOST_NAMES = 1024,
};

typedef struct {
    char text[LONGEST_PATH];
} name;

typedef struct change {
    enum {
        WRITE,
        FORGOTTEN_WRITE,
        RESIZE
    } kind;
    size_t offset, size;
    STAILQ_ENTRY(change) link;
    char data[];
} change;

struct node {
    enum {
        REGULAR,
        DIRECTORY,
        LINK
    } kind;
    name path; /* a directory's own, or a link's target */
    char *bytes;
    size_t size;
    STAILQ_HEAD(, change) unsynced;
    SLIST_ENTRY(node) link;
};

typedef struct {
    name path;
    node *node;
} binding;

/* A directory comes before what is in it. */
typedef struct {
    binding items[MOST_NAMES];
    size_t count;
} tree;

/* Either name may be empty, for a removal or a creation. */
typedef struct {
    name from, to;
    node *node;
} move;

struct platter {
    chance *dice;
    node *root;
    SLIST_HEAD(, node) nodes;
    tree cached, stored;
    move unsynced[MOST_NAMES];
    size_t unsynced_count;
};

static name name_of(const char *path)
{
    name result;
    EXPECT(snprintf(result.text, LONGEST_PATH, "%s", path) < LONGEST_PATH, "%s is too long", path);
    return result;
}

/* ---- Contents */

static void set_size(node *file, size_t size)
{
    file->bytes = story_allocate(file->bytes, size);
    if (size > file->size) {
        memset(file->bytes + file->size, 0, size - file->size);
    }
    file->size = size;
}

/* Of a write, only the bytes from `from` to `to` arrive. */
static void apply(node *file, const change *what, size_t from, size_t to)
{
    size_t end = what->offset + what->size;
    set_size(file, what->kind == RESIZE ? end : fa_max(end, file->size));
    if (what->kind == WRITE) {
        memcpy(file->bytes + what->offset + from, what->data + from, to - from);
    }
}

static void apply_by_chance(node *file, change *what, chance *dice)
{
    size_t cut = chance_between(dice, 0, what->size);
    switch (chance_between(dice, 0, 5)) {
    case 0:
        return;
    case 1: /* the file ends in the middle of it */
        what->size = cut;
        apply(file, what, 0, cut);
        return;
    case 2:
        apply(file, what, 0, cut);
        return;
    case 3:
        apply(file, what, cut, what->size);
        return;
    default:
        apply(file, what, 0, what->size);
    }
}

/* Without `dice`, all of it arrives. */
static void settle_contents(node *file, chance *dice)
{
    for (change *what = STAILQ_FIRST(&file->unsynced), *next; what; what = next) {
        next = STAILQ_NEXT(what, link);
        if (dice) {
            apply_by_chance(file, what, dice);
        } else {
            apply(file, what, 0, what->size);
        }
        free(what);
    }
    STAILQ_INIT(&file->unsynced);
}

void platter_write(node *file, const void *data, size_t size, size_t offset)
{
    change *what = story_allocate(NULL, sizeof *what + size);
    *what = (change){WRITE, offset, size};
    memcpy(what->data, data, size);
    STAILQ_INSERT_TAIL(&file->unsynced, what, link);
}

void platter_resize(node *file, size_t size)
{
    change *what = story_allocate(NULL, sizeof *what);
    *what = (change){RESIZE, size, 0};
    STAILQ_INSERT_TAIL(&file->unsynced, what, link);
}

void platter_fail_sync(platter *self, node *file)
{
    for (change *what = STAILQ_FIRST(&file->unsynced); what; what = STAILQ_NEXT(what, link)) {
        if (what->kind == WRITE && chance_one_in(self->dice, 2)) {
            what->kind = FORGOTTEN_WRITE;
        }
    }
}

/* ---- Names */

static binding *look_up(tree *names, const char *path)
{
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(names->items[i].path.text, path) == 0) {
            return &names->items[i];
        }
    }
    return NULL;
}

static void unbind(tree *names, const name *path)
{
    binding *found = look_up(names, path->text);
    if (found) {
        memmove(found, found + 1, (size_t)(names->items + --names->count - found) * sizeof *found);
    }
}

static void apply_move(tree *names, const move *what)
{
    unbind(names, &what->from);
    unbind(names, &what->to);
    if (what->node) {
        EXPECT(names->count < MOST_NAMES, "files are piling up");
        size_t at = what->node->kind == DIRECTORY ? 0 : names->count;
        memmove(names->items + at + 1, names->items + at, (names->count++ - at) * sizeof *names->items);
        names->items[at] = (binding){what->to, what->node};
    }
}

static void make_move(platter *self, const char *from, const char *to, node *moved)
{
    EXPECT(self->unsynced_count < MOST_NAMES, "a directory is never synced");
    move *what = &self->unsynced[self->unsynced_count++];
    *what = (move){name_of(from), name_of(to), moved};
    apply_move(&self->cached, what);
}

static node *new_node(platter *self, node model)
{
    node *made = story_allocate(NULL, sizeof *made);
    *made = model;
    STAILQ_INIT(&made->unsynced);
    SLIST_INSERT_HEAD(&self->nodes, made, link);
    return made;
}

node *platter_find(platter *self, const char *path)
{
    binding *found = look_up(&self->cached, path);
    return found ? found->node : strcmp(path, self->root->path.text) == 0 ? self->root : NULL;
}

node *platter_add_file(platter *self, const char *path)
{
    node *file = new_node(self, (node){REGULAR});
    make_move(self, "", path, file);
    return file;
}

void platter_add_directory(platter *self, const char *path)
{
    make_move(self, "", path, new_node(self, (node){DIRECTORY, name_of(path)}));
}

void platter_add_link(platter *self, const char *path, const char *target)
{
    make_move(self, "", path, new_node(self, (node){LINK, name_of(target)}));
}

void platter_rename(platter *self, const char *from, const char *to)
{
    make_move(self, from, to, platter_find(self, from));
}

void platter_remove(platter *self, const char *path)
{
    make_move(self, path, "", NULL);
}

static bool is_in(const name *path, const node *directory)
{
    size_t length = strlen(directory->path.text);
    return strncmp(path->text, directory->path.text, length) == 0 &&
           strrchr(path->text, '/') == path->text + length;
}

void platter_sync(platter *self, node *file)
{
    if (file->kind != DIRECTORY) {
        settle_contents(file, NULL);
        return;
    }
    size_t left = 0;
    for (size_t i = 0; i < self->unsynced_count; i++) {
        const move *what = &self->unsynced[i];
        if (is_in(&what->from, file) || is_in(&what->to, file)) {
            apply_move(&self->stored, what);
        } else {
            self->unsynced[left++] = *what;
        }
    }
    self->unsynced_count = left;
}

/* ---- The real files */

static void remove_real_files(platter *self)
{
    while (self->cached.count > 0) {
        const char *path = self->cached.items[--self->cached.count].path.text;
        EXPECT(remove(path) == 0, "cannot remove %s", path);
    }
}

/* Fails if its directory was lost. */
static bool make_real_file(const char *path, const node *file)
{
    if (file->kind != REGULAR) {
        return (file->kind == DIRECTORY ? mkdir(path, 0777) : symlink(file->path.text, path)) == 0;
    }
    fa_error err;
    int fd = fa_fs_open(path, O_WRONLY | O_CREAT, &err);
    EXPECT(fd < 0 || fa_fs_write(fd, file->bytes, file->size, 0, &err), "%s: %s", path, err.message);
    fa_fs_close(fd);
    return fd >= 0;
}

void platter_cut_power(platter *self)
{
    remove_real_files(self);
    for (size_t i = 0; i < self->unsynced_count; i++) {
        if (chance_one_in(self->dice, 2)) {
            apply_move(&self->stored, &self->unsynced[i]);
        }
    }
    self->unsynced_count = 0;
    for (size_t i = 0; i < self->stored.count; i++) {
        const binding *survivor = &self->stored.items[i];
        settle_contents(survivor->node, self->dice);
        if (make_real_file(survivor->path.text, survivor->node)) {
            self->cached.items[self->cached.count++] = *survivor;
            story_tell("    survives: %s, %zu bytes", survivor->path.text, survivor->node->size);
        }
    }
    self->stored = self->cached;
}

platter *platter_create(const char *root, chance *dice)
{
    platter *self = story_allocate(NULL, sizeof *self);
    memset(self, 0, sizeof *self);
    self->dice = dice;
    self->root = new_node(self, (node){DIRECTORY, name_of(root)});
    return self;
}

void platter_free(platter *self)
{
    remove_real_files(self);
    for (node *file = SLIST_FIRST(&self->nodes), *next; file; file = next) {
        next = SLIST_NEXT(file, link);
        settle_contents(file, NULL);
        free(file->bytes);
        free(file);
    }
    free(self);
}
