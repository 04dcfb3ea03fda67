# What `cmake --install` installs; docs/guides/deploy.md lists it. No file names the prefix, so --prefix can be any.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(data ${CMAKE_INSTALL_DATADIR})

install(TARGETS fedagg)
install(TARGETS fa_shared EXPORT fedagg INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${FEDAGG_CLIENT_HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fedagg)
install(DIRECTORY proto/fedagg/v1 DESTINATION ${data}/fedagg/proto/fedagg)
install(DIRECTORY deploy/systemd DESTINATION ${data}/fedagg)
install(DIRECTORY deploy/prometheus DESTINATION ${data}/fedagg FILES_MATCHING PATTERN alerts.yaml)
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

install(EXPORT fedagg NAMESPACE fedagg:: FILE fedagg-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/fedagg)
write_basic_package_version_file(${generated}/fedagg-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${generated}/fedagg-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/fedagg)

file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/fedagg.pc.in ${generated}/fedagg.pc @ONLY)
install(FILES ${generated}/fedagg.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Installs as `path` what the program prints when it is given `arguments`.
function(fedagg_install_output arguments path)
  get_filename_component(name ${path} NAME)
  get_filename_component(folder ${path} DIRECTORY)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:fedagg>\" ${arguments}
                  OUTPUT_FILE \"${generated}/${name}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${generated}/${name} DESTINATION ${folder})
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  fedagg_install_output("manual" ${CMAKE_INSTALL_MANDIR}/man1/fedagg.1)
  fedagg_install_output("completion bash" ${data}/bash-completion/completions/fedagg)
  fedagg_install_output("completion zsh" ${data}/zsh/site-functions/_fedagg)
  fedagg_install_output("completion fish" ${data}/fish/vendor_completions.d/fedagg.fish)
endif()
