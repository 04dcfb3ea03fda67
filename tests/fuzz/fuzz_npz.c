/* The input is an .npz file. If it is not, it is put in one as an .npy, so that mutations get past the CRC.
 */
#include <stdlib.h>
#include <zip.h>

#include "core/files/npy.h"
#include "core/files/npz.h"
#include "tests/fuzz/support/input.h"
#include "tests/fuzz/support/loaded.h"

static zip_source_t *archive_of(const uint8_t *member, size_t size)
{
    zip_source_t *bytes = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_t *archive = zip_open_from_source(bytes, ZIP_TRUNCATE, NULL);
    fuzz_require(archive, "an archive can be made");
    zip_source_keep(bytes);
    fuzz_require(zip_file_add(archive, "w.npy", zip_source_buffer(archive, member, size, 0), 0) == 0 &&
                     zip_set_file_compression(archive, 0, ZIP_CM_STORE, 0) == 0 && zip_close(archive) == 0,
                 "an archive can be written");
    return bytes;
}

static void load_as_member(const uint8_t *member, size_t size)
{
    zip_source_t *bytes = archive_of(member, size);
    zip_stat_t status = {0};
    fuzz_require(zip_source_stat(bytes, &status) == 0 && zip_source_open(bytes) == 0, "an archive opens");
    void *file = malloc(status.size);
    fuzz_require(file && zip_source_read(bytes, file, status.size) == (zip_int64_t)status.size,
                 "an archive can be read back");
    zip_source_close(bytes);
    zip_source_free(bytes);
    fuzz_load_model(fa_npz_read, file, status.size);
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (fa_npz_recognise(data, size)) {
        fuzz_load_model(fa_npz_read, data, size);
        return 0;
    }
    fa_npy array;
    fa_error err = {0};
    if (fa_npy_parse(data, size, &array, &err)) {
        fuzz_require(array.header_bytes <= size && array.rank <= FA_MAX_RANK, "a header keeps within bounds");
        load_as_member(data, size);
    } else {
        fuzz_check_refusal(&err);
    }
    return 0;
}
