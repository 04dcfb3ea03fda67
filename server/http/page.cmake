# Turns page.html into the bytes of a C array, page.html.inc, for routes.c.
set(page ${CMAKE_CURRENT_LIST_DIR}/page.html)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} page_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," page_bytes ${page_bytes})
file(CONFIGURE OUTPUT embedded/page.html.inc CONTENT "${page_bytes}\n")
target_include_directories(fa_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
