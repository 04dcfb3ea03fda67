if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1 -D_FORTIFY_SOURCE=2") # assertions stay on

add_compile_definitions(_GNU_SOURCE FA_VERSION="${PROJECT_VERSION}")
# Without contraction, plain C rounds the same way on every CPU.
add_compile_options(-ffp-contract=off -fstack-protector-strong -fno-semantic-interposition)
add_link_options(LINKER:-z,relro,-z,now)

set(FEDAGG_WARNINGS -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla -Wundef -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-missing-field-initializers)
if(FEDAGG_WERROR)
  list(APPEND FEDAGG_WARNINGS -Werror)
endif()

if(FEDAGG_SANITIZE)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options(-fsanitize=${FEDAGG_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${FEDAGG_SANITIZE})
endif()
