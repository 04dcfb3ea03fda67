/* Files that hold a single record. */
#include "server/store/records.h"

bool fa_record_save(const fa_path *path, uint64_t salt, const ProtobufCMessage *message, fa_error *err)
{
    fa_temp_file draft;
    if (!fa_temp_file_begin(&draft, path->text, err)) {
        return false;
    }
    fa_records records;
    bool ok = fa_records_open(&records, &draft.draft_path, salt, 0, err) &&
              fa_records_append_message(&records, message, err) && fa_records_flush(&records, err);
    fa_records_close(&records);
    return fa_temp_file_end(&draft, ok, err);
}

typedef struct {
    const ProtobufCMessageDescriptor *type;
    ProtobufCMessage *message;
} loading;

static bool unpack(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    loading *self = context;
    self->message = fa_record_unpack(self->type, data, size, err);
    return self->message != NULL;
}

void *fa_record_load(const fa_path *path, uint64_t salt, const ProtobufCMessageDescriptor *type,
                     fa_error *err)
{
    loading self = {type};
    fa_records_reading reading = {.salt = salt, .most = 1, .visit = unpack, .context = &self};
    if (fa_records_read(path, &reading, err) &&
        (self.message || fa_fail(err, FA_CORRUPT, "%s is corrupt: its record is damaged", path->text))) {
        return self.message;
    }
    protobuf_c_message_free_unpacked(self.message, NULL);
    return NULL;
}
