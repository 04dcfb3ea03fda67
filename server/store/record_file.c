/* Record files that are replaced whole. */
#include "server/store/records.h"

bool fa_records_replace(const fa_path *path, uint64_t salt, const ProtobufCMessage *first,
                        bool (*append_rest)(fa_records *records, const void *context, fa_error *err),
                        const void *context, fa_error *err)
{
    fa_temp_file temp;
    if (!fa_temp_file_begin(&temp, path->text, err)) {
        return false;
    }
    fa_records records;
    bool ok = fa_records_open(&records, &temp.temp_path, salt, 0, err) &&
              fa_records_append_message(&records, first, err) &&
              (!append_rest || append_rest(&records, context, err)) && fa_records_flush(&records, err);
    fa_records_close(&records);
    return fa_temp_file_end(&temp, ok, err);
}

bool fa_record_save(const fa_path *path, uint64_t salt, const ProtobufCMessage *message, fa_error *err)
{
    return fa_records_replace(path, salt, message, NULL, NULL, err);
}

static bool keep(void *kept, void **message, fa_error *err)
{
    (void)err;
    *(void **)kept = *message;
    *message = NULL;
    return true;
}

void *fa_record_load(const fa_path *path, uint64_t salt, const ProtobufCMessageDescriptor *type,
                     fa_error *err)
{
    void *message = NULL;
    fa_records_reading reading = {
        .salt = salt, .most = 1, .type = type, .visit_message = keep, .context = &message};
    if (fa_records_read(path, &reading, err) &&
        (message || fa_fail(err, FA_CORRUPT, "%s is corrupt: its record is damaged", path->text))) {
        return message;
    }
    protobuf_c_message_free_unpacked(message, NULL);
    return NULL;
}
