/* The input is a configuration file. It is read as `plan` would, which looks up no address. */
#include <sys/mman.h>

#include "core/fs.h"
#include "server/daemon/config/config.h"
#include "tests/fuzz/support/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fa_error err = {0};
    int fd = memfd_create("fedagg.yaml", 0);
    fuzz_require_ok(fa_fs_write(fd, data, size, 0, &err), &err);
    fa_path path = fa_path_of("/proc/self/fd/%d", fd);
    char *arguments[] = {"plan", "--config", path.text};
    fa_config settings = {0};
    if (fa_options_parse(&fa_plan_syntax, FA_COUNT(arguments), arguments, &settings, &err)) {
        const fa_text_list *list = &settings.run.settings;
        for (size_t i = 0; i < list->count; i++) {
            fa_key_value setting;
            fuzz_require(fa_setting_parse(list->items[i], &setting, &err), "a setting can be read back");
        }
        fa_option_file_close(&settings.file);
    } else {
        fuzz_check_refusal(&err);
    }
    fa_fs_close(fd);
    return 0;
}
