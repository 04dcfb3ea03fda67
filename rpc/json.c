/* Messages are walked with a list of objects still to fill, so that nesting needs no recursion. */
#include "rpc/json.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct unfilled {
    struct unfilled *next;
    const ProtobufCMessage *message;
    json_t *object; /* a reference of its own: a repeated map key drops the parent's */
} unfilled;

static json_t *fill_later(unfilled **list, const ProtobufCMessage *message)
{
    unfilled *item = malloc(sizeof *item);
    json_t *object = item ? json_object() : NULL;
    if (!object) {
        free(item);
        return NULL;
    }
    *item = (unfilled){*list, message, json_incref(object)};
    *list = item;
    return object;
}

static const void *member(const ProtobufCMessage *message, unsigned offset)
{
    return (const char *)message + offset;
}

static size_t element_size(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(uint32_t);
    }
}

static json_t *from_real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *from_unsigned(uint64_t value)
{
    return value <= INT64_MAX ? json_integer((json_int_t)value) : json_real((double)value);
}

static json_t *from_bytes(const ProtobufCBinaryData *bytes)
{
    static const char digits[] = "0123456789abcdef";
    char *text = calloc(bytes->len + 1, 2);
    if (!text) {
        return NULL;
    }
    for (size_t i = 0; i < bytes->len; i++) {
        text[2 * i] = digits[bytes->data[i] >> 4];
        text[2 * i + 1] = digits[bytes->data[i] & 15];
    }
    json_t *value = json_string(text);
    free(text);
    return value;
}

static json_t *from_enum(const ProtobufCEnumDescriptor *descriptor, int number)
{
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(descriptor, number);
    return known ? json_string(known->name) : json_integer(number);
}

static const char *text_at(const void *element)
{
    const char *text = *(const char *const *)element;
    return text ? text : "";
}

static json_t *from_element(unfilled **list, const ProtobufCFieldDescriptor *field, const void *element)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        return json_integer(*(const uint32_t *)element);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
        return json_integer(*(const int64_t *)element);
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return from_unsigned(*(const uint64_t *)element);
    case PROTOBUF_C_TYPE_FLOAT:
        return from_real(*(const float *)element);
    case PROTOBUF_C_TYPE_DOUBLE:
        return from_real(*(const double *)element);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(*(const protobuf_c_boolean *)element);
    case PROTOBUF_C_TYPE_ENUM:
        return from_enum(field->descriptor, *(const int *)element);
    case PROTOBUF_C_TYPE_STRING:
        return json_string(text_at(element));
    case PROTOBUF_C_TYPE_BYTES:
        return from_bytes(element);
    case PROTOBUF_C_TYPE_MESSAGE: {
        const ProtobufCMessage *message = *(const ProtobufCMessage *const *)element;
        return message ? fill_later(list, message) : json_null();
    }
    default:
        return json_integer(*(const int32_t *)element);
    }
}

/* protobuf-c does not mark maps, so they are known by the entry type that protoc makes for them. */
static bool is_map(const ProtobufCFieldDescriptor *field)
{
    const ProtobufCMessageDescriptor *entry = field->descriptor;
    return field->type == PROTOBUF_C_TYPE_MESSAGE && entry->n_fields == 2 &&
           entry->fields[0].type == PROTOBUF_C_TYPE_STRING && strcmp(entry->fields[0].name, "key") == 0 &&
           strcmp(entry->fields[1].name, "value") == 0;
}

static bool add_entry(unfilled **list, json_t *map, const ProtobufCMessage *entry)
{
    const ProtobufCFieldDescriptor *key = &entry->descriptor->fields[0];
    const ProtobufCFieldDescriptor *value = &entry->descriptor->fields[1];
    return json_object_set_new(map, text_at(member(entry, key->offset)),
                               from_element(list, value, member(entry, value->offset))) == 0;
}

static json_t *from_repeated(unfilled **list, const ProtobufCMessage *message,
                             const ProtobufCFieldDescriptor *field)
{
    size_t count = *(const size_t *)member(message, field->quantifier_offset);
    const char *elements = *(const char *const *)member(message, field->offset);
    bool map = is_map(field);
    json_t *all = map ? json_object() : json_array();
    for (size_t i = 0; all && i < count; i++) {
        const void *element = elements + i * element_size(field->type);
        bool added = map ? add_entry(list, all, *(const ProtobufCMessage *const *)element)
                         : json_array_append_new(all, from_element(list, field, element)) == 0;
        if (!added) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}

static bool is_present(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
        *(const uint32_t *)member(message, field->quantifier_offset) != field->id) {
        return false;
    }
    return field->label == PROTOBUF_C_LABEL_REPEATED || field->type != PROTOBUF_C_TYPE_MESSAGE ||
           *(const void *const *)member(message, field->offset) != NULL;
}

static bool fill(unfilled **list, json_t *object, const ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (!is_present(message, field)) {
            continue;
        }
        json_t *value = field->label == PROTOBUF_C_LABEL_REPEATED
                            ? from_repeated(list, message, field)
                            : from_element(list, field, member(message, field->offset));
        if (json_object_set_new(object, field->name, value) != 0) {
            return false;
        }
    }
    return true;
}

json_t *fa_message_to_json(const ProtobufCMessage *message)
{
    unfilled *list = NULL;
    json_t *root = fill_later(&list, message);
    bool ok = true;
    while (list) {
        unfilled *item = list;
        list = item->next;
        ok = ok && fill(&list, item->object, item->message);
        json_decref(item->object);
        free(item);
    }
    if (!ok) {
        json_decref(root);
        return NULL;
    }
    return root;
}
