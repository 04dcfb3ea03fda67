/* The descriptors that protoc made are part of the binary. Each question unpacks an outline of them:
 * questions are rare, and so nothing needs to be kept or shared between loops. */
#include "rpc/reflection.h"

#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "grpc/outline.pb-c.h"
#include "grpc/reflection/v1/reflection.pb-c.h"
#include "rpc/status.h"
#include "rpc/unpack.h"

/* Descriptor sets that follow one another read as one set. */
__asm__(".pushsection .rodata\n"
        "fa_descriptors:\n"
        ".incbin \"" FA_DESCRIPTOR_DIR "/fedagg/v1/fedagg.desc\"\n"
        ".incbin \"" FA_DESCRIPTOR_DIR "/grpc/health/v1/health.desc\"\n"
        ".incbin \"" FA_DESCRIPTOR_DIR "/grpc/reflection/v1/reflection.desc\"\n"
        ".incbin \"" FA_DESCRIPTOR_DIR "/grpc/reflection/v1alpha/reflection.desc\"\n"
        "1: .balign 4\n"
        "fa_descriptors_size: .int 1b - fa_descriptors\n"
        ".popsection\n");
extern const uint8_t fa_descriptors[] __attribute__((visibility("hidden")));
extern const uint32_t fa_descriptors_size __attribute__((visibility("hidden")));

enum {
    MAX_FILES = 8,
    MAX_SERVICES = 16,
    MAX_QUESTION = 4096,
};

typedef Grpc__Reflection__V1__ServerReflectionRequest question;
typedef Grpc__Reflection__V1__ServerReflectionResponse answer;

typedef struct {
    fa_arena arena;
    size_t count;
    ProtobufCBinaryData *packed;
    const Outline__File *files[MAX_FILES];
} catalogue;

static bool load(catalogue *all, fa_error *err)
{
    const Outline__FileSet *set = (const Outline__FileSet *)fa_unpack(
        &outline__file_set__descriptor, fa_descriptors, fa_descriptors_size, &all->arena, err);
    if (!set) {
        return false;
    }
    all->packed = set->files;
    all->count = fa_min(set->n_files, MAX_FILES);
    for (size_t i = 0; i < all->count; i++) {
        all->files[i] = (const Outline__File *)fa_unpack(&outline__file__descriptor, set->files[i].data,
                                                         set->files[i].len, &all->arena, err);
        if (!all->files[i]) {
            return false;
        }
    }
    return true;
}

/* What follows `scope` in a dotted name: "" for the scope itself, and NULL for a name outside it. */
static const char *within(const char *name, const char *scope)
{
    size_t length = strlen(scope);
    if (strncmp(name, scope, length) != 0 || (name[length] != '.' && name[length] != '\0')) {
        return NULL;
    }
    return name + length + (name[length] == '.');
}

static bool is_within_any(const char *name, Outline__Type *const *types, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (within(name, types[i]->name)) {
            return true;
        }
    }
    return false;
}

static bool defines(const Outline__File *file, const char *symbol)
{
    const char *name = within(symbol, file->package);
    return name && (is_within_any(name, file->messages, file->n_messages) ||
                    is_within_any(name, file->enums, file->n_enums) ||
                    is_within_any(name, file->services, file->n_services));
}

static bool is_named(const Outline__File *file, const char *name)
{
    return strcmp(file->name, name) == 0;
}

static ProtobufCBinaryData *find(const catalogue *all, bool (*matches)(const Outline__File *, const char *),
                                 const char *name)
{
    for (size_t i = 0; i < all->count; i++) {
        if (matches(all->files[i], name)) {
            return &all->packed[i];
        }
    }
    return NULL;
}

static void send_error(fa_call *call, answer reply, fa_grpc_status status, const char *message)
{
    Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
    error.error_code = (int32_t)status;
    error.error_message = (char *)message;
    reply.message_response_case =
        GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_ERROR_RESPONSE;
    reply.error_response = &error;
    fa_call_send(call, &reply.base);
}

/* No file imports another, so one is always a whole answer. */
static void send_file(fa_call *call, answer reply, ProtobufCBinaryData *file)
{
    if (!file) {
        send_error(call, reply, FA_GRPC_NOT_FOUND, "there is no such file or symbol");
        return;
    }
    Grpc__Reflection__V1__FileDescriptorResponse files = GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
    files.n_file_descriptor_proto = 1;
    files.file_descriptor_proto = file;
    reply.message_response_case =
        GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_FILE_DESCRIPTOR_RESPONSE;
    reply.file_descriptor_response = &files;
    fa_call_send(call, &reply.base);
}

static void send_no_extensions(fa_call *call, answer reply, const catalogue *all, char *type)
{
    if (!find(all, defines, type)) {
        send_error(call, reply, FA_GRPC_NOT_FOUND, "there is no such type");
        return;
    }
    Grpc__Reflection__V1__ExtensionNumberResponse numbers =
        GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
    numbers.base_type_name = type;
    reply.message_response_case =
        GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_ALL_EXTENSION_NUMBERS_RESPONSE;
    reply.all_extension_numbers_response = &numbers;
    fa_call_send(call, &reply.base);
}

static void send_services(fa_call *call, answer reply, const catalogue *all)
{
    fa_name names[MAX_SERVICES];
    Grpc__Reflection__V1__ServiceResponse services[MAX_SERVICES];
    Grpc__Reflection__V1__ServiceResponse *pointers[MAX_SERVICES];
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++) {
        const Outline__File *file = all->files[i];
        for (size_t j = 0; j < file->n_services && count < MAX_SERVICES; j++, count++) {
            snprintf(names[count].text, sizeof names[count].text, "%s.%s", file->package,
                     file->services[j]->name);
            grpc__reflection__v1__service_response__init(&services[count]);
            services[count].name = names[count].text;
            pointers[count] = &services[count];
        }
    }
    Grpc__Reflection__V1__ListServiceResponse list = GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    list.n_service = count;
    list.service = pointers;
    reply.message_response_case =
        GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_LIST_SERVICES_RESPONSE;
    reply.list_services_response = &list;
    fa_call_send(call, &reply.base);
}

static void respond(fa_call *call, const catalogue *all, const question *asked)
{
    answer reply = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    reply.valid_host = asked->host;
    reply.original_request = (question *)asked;
    switch (asked->message_request_case) {
    case GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_FILE_BY_FILENAME:
        send_file(call, reply, find(all, is_named, asked->file_by_filename));
        break;
    case GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_FILE_CONTAINING_SYMBOL:
        send_file(call, reply, find(all, defines, asked->file_containing_symbol));
        break;
    case GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_FILE_CONTAINING_EXTENSION:
        send_file(call, reply, NULL);
        break;
    case GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_ALL_EXTENSION_NUMBERS_OF_TYPE:
        send_no_extensions(call, reply, all, asked->all_extension_numbers_of_type);
        break;
    case GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_LIST_SERVICES:
        send_services(call, reply, all);
        break;
    default:
        send_error(call, reply, FA_GRPC_INVALID_ARGUMENT, "the request asks nothing");
    }
}

static void on_message(void *call, const ProtobufCMessage *message)
{
    catalogue all = {0};
    fa_error err;
    /* An answer repeats its question, so a long one would be queued twice over. */
    if (protobuf_c_message_get_packed_size(message) > MAX_QUESTION) {
        fa_error_set(&err, FA_LIMIT_EXCEEDED, "a reflection request is over the limit of %d bytes",
                     MAX_QUESTION);
        fa_call_finish(call, &err);
    } else if (load(&all, &err)) {
        respond(call, &all, (const question *)message);
    } else {
        fa_call_finish(call, &err);
    }
    fa_arena_clear(&all.arena);
}

static void on_end(void *call)
{
    fa_call_finish(call, NULL);
}

static void on_close(void *call, const fa_error *outcome)
{
    (void)call;
    (void)outcome;
}

static void *open_call(void *service, fa_call *call, fa_error *err)
{
    (void)service;
    (void)err;
    return call;
}

#define METHOD(version)                                                                                      \
    FA_METHOD("/grpc.reflection." version ".ServerReflection/ServerReflectionInfo", grpc__reflection__v1,    \
              server_reflection_request, server_reflection_response)

static const fa_method v1 = {METHOD("v1"), .streams_requests = true};
static const fa_method v1alpha = {METHOD("v1alpha"), .streams_requests = true};
static const fa_call_handler handler = {.on_message = on_message, .on_end = on_end, .on_close = on_close};

const fa_route fa_reflection_routes[] = {
    {&v1, &handler, open_call},
    {&v1alpha, &handler, open_call},
};
