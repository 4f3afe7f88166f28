AC_INIT([runcell], [0.1.0])
AC_CONFIG_SRCDIR([firmware/trimmed.config])

AS_CASE([$(uname -sm)], ["Linux x86_64" | "Linux aarch64"], [], [AC_MSG_ERROR([runcell builds on x86-64 and arm64 Linux only])])

# The program finds its firmware relative to itself, and the rest follows the prefix.
AS_IF([test "$exec_prefix $bindir $libdir" != 'NONE ${exec_prefix}/bin ${exec_prefix}/lib'],
    [AC_MSG_ERROR([--exec-prefix, --bindir and --libdir cannot be honoured: use --prefix])])

: "${CXXFLAGS=-O2 -g1}"
AC_LANG([C++])
AC_PROG_CXX

AC_DEFUN([RUNCELL_MISSING], [AC_MSG_ERROR([$1 is missing: install $2, or run 'make packages'])])
AC_DEFUN([RUNCELL_HEADER], [AC_CHECK_HEADER([$1], [], [RUNCELL_MISSING([$1], [$2])], [ ])])
AC_DEFUN([RUNCELL_PROGRAM], [
    AC_PATH_PROG([$1], [$2])
    AS_IF([test -z "$$1"], [RUNCELL_MISSING([$2], [$3])])])

RUNCELL_HEADER([fmt/core.h], [libfmt-dev])
RUNCELL_HEADER([spdlog/version.h], [libspdlog-dev])
RUNCELL_HEADER([yajl/yajl_parse.h], [libyajl-dev])
RUNCELL_HEADER([seccomp.h], [libseccomp-dev])
RUNCELL_HEADER([sys/capability.h], [libcap-dev])
RUNCELL_HEADER([xxhash.h], [libxxhash-dev])
RUNCELL_HEADER([systemd/sd-bus.h], [libsystemd-dev])
RUNCELL_HEADER([sha2.h], [libmd-dev])
RUNCELL_HEADER([fuse3/fuse_opt.h], [libfuse3-dev])
RUNCELL_HEADER([boost/version.hpp], [libboost-dev])
RUNCELL_HEADER([openssl/ssl.h], [libssl-dev])
RUNCELL_HEADER([nghttp2/nghttp2.h], [libnghttp2-dev])
RUNCELL_HEADER([git2.h], [libgit2-dev])
AS_IF([test "$(uname -m)" = aarch64], [RUNCELL_HEADER([libfdt.h], [libfdt-dev])])
RUNCELL_PROGRAM([CPIO], [cpio], [cpio])

# The guest's init is static, and the program links these in too.
for library in c stdc++ yajl_s seccomp cap xxhash md fuse3; do
    AS_IF([test ! -f "$($CXX $LDFLAGS -print-file-name=lib$library.a)"],
        [RUNCELL_MISSING([lib$library.a], [the static library])])
done

AC_ARG_WITH([linux],
    [AS_HELP_STRING([--with-linux=TARBALL], [Linux 6.12 source for the guest kernel (default: Debian's linux-source-6.12)])],
    [LINUX_TARBALL=$(realpath -m "$withval")],
    [LINUX_TARBALL=/usr/src/linux-source-6.12.tar.xz])
AS_IF([test ! -f "$LINUX_TARBALL"],
    [RUNCELL_MISSING([$LINUX_TARBALL], [linux-source-6.12, pass --with-linux=TARBALL])])
AC_SUBST([LINUX_TARBALL])

AC_CONFIG_FILES([build/config.mk:contrib/config.mk.in])
AC_OUTPUT
