#include "core/files/foreign.h"

#include <string.h>

#include "core/checked.h"

#define CONVERT "; load it in its own framework, and save its weights as safetensors or .npz"
#define UNPACK "; unpack it first"
#define NOT_ARRIVED ", as an unfinished download is; " FA_FETCH_AGAIN

typedef struct {
    size_t offset;
    const char *bytes;
    size_t length;
    const char *advice;
} signature;

#define AT(offset, bytes) (offset), (bytes), sizeof(bytes) - 1

static const signature signatures[] = {
    {AT(0, "\x80\x02"), FA_PICKLE_ADVICE},
    {AT(0, "\x80\x03"), FA_PICKLE_ADVICE},
    {AT(0, "\x80\x04"), FA_PICKLE_ADVICE},
    {AT(0, "\x80\x05"), FA_PICKLE_ADVICE},
    {AT(0, "version https://git-lfs"), "it is a Git LFS pointer, not the model itself; run `git lfs install "
                                       "&& git lfs pull` in its repository"},
    {AT(0, "\x93NUMPY"),
     "it is a lone .npy array, and tensors need names; save it with numpy.savez(FILE, name=array)"},
    {AT(0, "\x89HDF\r\n"), "it is an HDF5 file, as Keras writes" CONVERT},
    {AT(0, "GGUF"), "it is a GGUF file, made for inference; use the safetensors that it was converted from"},
    {AT(4, "TFL3"), "it is a TensorFlow Lite model" CONVERT},
    {AT(0, "\x1f\x8b"), "it is compressed with gzip" UNPACK},
    {AT(0, "\x28\xb5\x2f\xfd"), "it is compressed with zstd" UNPACK},
    {AT(0, "\xfd\x37zXZ"), "it is compressed with xz" UNPACK},
    {AT(257, "ustar"), "it is a tar archive" UNPACK},
    {AT(0, "\0\0\0\0\0\0\0\0\0"), "it is blank at its start" NOT_ARRIVED},
};

char fa_foreign_first_character(const char *file, size_t size)
{
    size_t at = size >= 3 && memcmp(file, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (; at < fa_min(size, 256); at++) {
        if (!strchr(" \t\r\n", file[at]) || file[at] == '\0') {
            return file[at];
        }
    }
    return '\0';
}

static const char *advice_for(const char *file, size_t size)
{
    if (size == 0) {
        return "it is empty" NOT_ARRIVED;
    }
    for (const signature *known = signatures; known < signatures + FA_COUNT(signatures); known++) {
        if (size >= known->offset + known->length &&
            memcmp(file + known->offset, known->bytes, known->length) == 0) {
            return known->advice;
        }
    }
    if (fa_foreign_first_character(file, size) == '<') {
        return "it is a web page, probably an error or a login form that came in place of the model; open it "
               "to see, and download from the file's direct link";
    }
    if (size <= sizeof(uint64_t)) {
        return "it is too short to be a model" NOT_ARRIVED;
    }
    return "it is not a model that fedagg reads: expected safetensors, .npz or a Hugging Face folder";
}

void fa_foreign_explain(const void *file, size_t size, fa_error *err)
{
    fa_error_set(err, FA_INVALID, "%s", advice_for(file, size));
}
