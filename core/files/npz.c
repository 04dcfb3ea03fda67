/* Two passes. The first reads only the members' headers, and so learns the model's size. The second unpacks
 * each member into its place. Nothing is unpacked beyond what a header announced, and the total is checked
 * before any memory is filled, so a zip bomb costs nothing. */
#include "core/files/npz.h"

#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "core/checked.h"
#include "core/files/foreign.h"
#include "core/files/npy.h"
#include "core/files/transpose.h"
#include "core/fs.h"
#include "core/names.h"
#include "core/pager.h"

#define MEMBER_SUFFIX ".npy"
#define PYTORCH_MEMBER "data.pkl"

enum {
    BEST_DEFLATE_RATIO = 1032, /* no deflate stream does better: 258 bytes from two bits */
    END_RECORD = 22,           /* bytes that end an archive, before its comment */
};

bool fa_npz_recognise(const void *file, size_t size)
{
    return size >= 4 && (memcmp(file, "PK\3\4", 4) == 0 || memcmp(file, "PK\5\6", 4) == 0);
}

static bool damaged(zip_error_t *cause, fa_error *err)
{
    return fa_fail(err, FA_CORRUPT, "it is damaged (%s); " FA_FETCH_AGAIN, zip_error_strerror(cause));
}

static bool read_exactly(zip_file_t *member, void *data, size_t size, fa_error *err)
{
    for (size_t done = 0; done < size;) {
        fa_pager_trim(); /* both the archive and the model may be paged */
        zip_int64_t step = zip_fread(member, (char *)data + done, fa_min(size - done, FA_PAGER_SLICE));
        if (step <= 0) {
            return step < 0 ? damaged(zip_file_get_error(member), err)
                            : fa_fail(err, FA_CORRUPT, "it is cut short");
        }
        done += (size_t)step;
    }
    return true;
}

/* Reaching the end is also what makes libzip compare checksums. */
static bool read_end(zip_file_t *member, fa_error *err)
{
    char extra;
    zip_int64_t step = zip_fread(member, &extra, 1);
    if (step < 0) {
        return damaged(zip_file_get_error(member), err);
    }
    return step == 0 || fa_fail(err, FA_CORRUPT, "it is longer than its shape says");
}

/* Returns the member, with its data next to be read. */
static zip_file_t *open_array(zip_t *archive, size_t index, fa_npy *array, fa_error *err)
{
    zip_file_t *member = zip_fopen_index(archive, index, 0);
    if (!member) {
        fa_fail(err, FA_CORRUPT, "it cannot be unpacked (%s)", zip_strerror(archive));
        return NULL;
    }
    char header[FA_NPY_MAX_HEADER];
    size_t size;
    if (!read_exactly(member, header, FA_NPY_PREFIX, err) || !fa_npy_measure(header, &size, err) ||
        !read_exactly(member, header + FA_NPY_PREFIX, size - FA_NPY_PREFIX, err) ||
        !fa_npy_parse(header, size, array, err)) {
        zip_fclose(member);
        return NULL;
    }
    return member;
}

static bool name_tensor(const char *member, fa_path *name, fa_error *err)
{
    const char *suffix = strrchr(member, '.');
    if (!suffix || strcmp(suffix, MEMBER_SUFFIX) != 0) {
        return fa_fail(err, FA_INVALID,
                       "it is a zip archive with '%.200s' in it, not an .npz; unpack it first", member);
    }
    *name = fa_path_of("%.*s", (int)fa_min((size_t)(suffix - member), FA_MAX_TENSOR_NAME + 1), member);
    return true;
}

static bool add_array(fa_model *model, zip_t *archive, size_t index, fa_error *err)
{
    zip_stat_t entry;
    fa_path name;
    if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &entry) != 0) {
        return damaged(zip_get_error(archive), err);
    }
    if (!name_tensor(entry.name, &name, err)) {
        return false;
    }
    fa_npy array;
    zip_file_t *member = open_array(archive, index, &array, err);
    if (!member) {
        return fa_fail_within(err, "array '%.200s'", name.text);
    }
    zip_fclose(member);
    fa_tensor tensor = {name.text, array.dtype, FA_DENSE, array.rank, array.shape};
    if (!fa_model_add(model, &tensor, err)) {
        return false;
    }
    if (array.header_bytes + fa_tensor_dense_bytes(&tensor) != entry.size) {
        return fa_fail(err, FA_CORRUPT, "array '%.200s': its size does not match its shape, %s", name.text,
                       fa_name_shape(array.shape, array.rank).text);
    }
    return true;
}

/* Values that are paged are limited by the disk instead of by the machine's memory. */
static char *allocate_values(fa_model *model, uint64_t packed, fa_error *err)
{
    uint64_t unpacked = fa_model_bytes(model);
    if (unpacked / BEST_DEFLATE_RATIO > packed) {
        fa_fail(err, FA_LIMIT_EXCEEDED, "it claims %s of arrays in %s, which NumPy cannot have written",
                fa_name_bytes(unpacked).text, fa_name_bytes(packed).text);
        return NULL;
    }
    char *values = fa_model_allocate(model, err);
    bool needs_memory = values ? !fa_pager_is_paged(values) : err->code == FA_NO_MEMORY;
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (needs_memory && unpacked > memory / 2) {
        fa_fail(err, FA_LIMIT_EXCEEDED,
                "it unpacks to %s, over half of this machine's memory; save it as safetensors, which is "
                "read in place",
                fa_name_bytes(unpacked).text);
        return NULL;
    }
    return values;
}

static void swap_bytes(char *values, uint64_t bytes, size_t width)
{
    for (char *value = values; value < values + bytes; value += width) {
        if ((uint64_t)(value - values) % FA_PAGER_SLICE == 0) {
            fa_pager_trim();
        }
        for (char *low = value, *high = value + width - 1; low < high; low++, high--) {
            char kept = *low;
            *low = *high;
            *high = kept;
        }
    }
}

static bool read_transposed(zip_file_t *member, const fa_tensor *tensor, char *values, fa_error *err)
{
    uint64_t bytes = fa_tensor_dense_bytes(tensor);
    void *fortran = fa_pager_allocate(bytes, err);
    bool ok =
        fortran && read_exactly(member, fortran, bytes, err) && fa_transpose(tensor, fortran, values, err);
    fa_pager_free(fortran, bytes);
    return ok;
}

static bool unpack_array(zip_t *archive, size_t index, const fa_tensor *tensor, char *values, fa_error *err)
{
    fa_npy array;
    zip_file_t *member = open_array(archive, index, &array, err);
    if (!member) {
        return false;
    }
    uint64_t bytes = fa_tensor_dense_bytes(tensor);
    bool ok =
        (array.fortran_order && fa_transpose_is_needed(tensor) ? read_transposed(member, tensor, values, err)
                                                               : read_exactly(member, values, bytes, err)) &&
        read_end(member, err);
    zip_fclose(member);
    if (ok && array.big_endian) {
        swap_bytes(values, bytes, fa_dtype_size(tensor->dtype));
    }
    return ok;
}

static bool read_archive(fa_model *model, zip_t *archive, size_t packed_bytes, fa_error *err)
{
    if (zip_name_locate(archive, PYTORCH_MEMBER, ZIP_FL_NODIR) >= 0) {
        return fa_fail(err, FA_INVALID, FA_PICKLE_ADVICE);
    }
    size_t count = (size_t)zip_get_num_entries(archive, 0);
    for (size_t i = 0; i < count; i++) {
        if (!add_array(model, archive, i, err)) {
            return false;
        }
    }
    char *values = allocate_values(model, packed_bytes, err);
    for (size_t i = 0; values && i < count; i++) {
        const fa_tensor *tensor = &fa_model_tensors(model)[i];
        if (!unpack_array(archive, i, tensor, values, err)) {
            return fa_fail_within(err, "array '%.200s'", tensor->name);
        }
        values += fa_tensor_dense_bytes(tensor);
    }
    return values != NULL;
}

/* libzip's error for this differs between its versions. */
static bool is_cut_short(const char *file, size_t size)
{
    size_t tail = fa_min(size, END_RECORD + UINT16_MAX); /* with the longest comment */
    return tail < END_RECORD || !memmem(file + size - tail, tail - END_RECORD + 4, "PK\5\6", 4);
}

static zip_t *open_archive(const void *file, size_t size, fa_error *err)
{
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *source = zip_source_buffer_create(file, size, 0, &cause);
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &cause) : NULL;
    if (!archive) {
        zip_source_free(source);
        if (is_cut_short(file, size)) {
            fa_fail(err, FA_CORRUPT,
                    "it is a zip archive, such as an .npz, that is cut short; " FA_FETCH_AGAIN);
        } else {
            damaged(&cause, err);
        }
    }
    zip_error_fini(&cause);
    return archive;
}

bool fa_npz_read(fa_model *model, const void *file, size_t size, fa_error *err)
{
    zip_t *archive = open_archive(file, size, err);
    if (!archive) {
        return false;
    }
    bool ok = read_archive(model, archive, size, err);
    zip_discard(archive);
    return ok;
}
