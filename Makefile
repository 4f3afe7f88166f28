# make                   build/runcell and its firmware
# make ARCH=arm64        the same, or the package, for arm64, in build/arm64
# make install           under prefix and DESTDIR; and uninstall
# make dist | deb        a source tarball, or a Debian package, in build/
# make demo              run a command in a microVM
# make check             run every test that Debian's packages can
# make check-kubernetes  run the rest, on a cluster from conda-forge
# make check-hosts       run tests on other processors, kernels, systems and engines
# make check-arm64       cross-build for arm64, and run the tests on an emulated host
# make check-debian-13   run the demonstration and the tests again, on a minimal Debian 13
# make soak              the tests of faults and load, in full
# make fuzz              run each fuzzer for ten minutes
# make bench             measure it against its peers
# make bench-report      a few minutes of that, as a table to paste into a report
# make lint | format     check, or apply, the code style
# make generic-firmware  an untrimmed kernel, for comparison
#
# demo, deb, soak, fuzz, bench, lint and the checks install the packages that they lack. Nothing else installs anything.

MAKEFLAGS += --no-print-directory --no-builtin-rules $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))
.DELETE_ON_ERROR:

NATIVE := $(if $(filter aarch64,$(shell uname -m)),arm64,x86)
ARCH := $(NATIVE)
ifeq ($(filter $(ARCH),$(NATIVE) arm64),)
$(error ARCH is arm64 or this machine's own, not $(ARCH))
endif
CROSS := $(filter-out $(NATIVE),$(ARCH))
OUT := build$(CROSS:%=/%)

# These goals must work before configure can, so they reach the build through a second make.
UNCONFIGURED := packages demo deb check check-kubernetes check-hosts check-debian-13 check-arm64 soak fuzz bench bench-report lint format clean
.PHONY: all install uninstall dist test-programs sanitized fuzzers generic-firmware processor-objects $(UNCONFIGURED)

all: $(OUT)/runcell $(OUT)/runcell-host $(OUT)/runcell-proxy $(OUT)/firmware/vmlinux $(OUT)/firmware/initrd

ifneq ($(filter-out $(UNCONFIGURED),$(or $(MAKECMDGOALS),all)),)
include build/config.mk
endif

# The headers are this machine's, but for the few that differ by processor.
ifneq ($(CROSS),)
export CROSS_COMPILE := aarch64-linux-gnu-
CXX := $(CROSS_COMPILE)g++
AR := $(CROSS_COMPILE)ar
SYSROOT := $(OUT)/sysroot
CPPFLAGS += -idirafter $(SYSROOT)/usr/include/aarch64-linux-gnu
LDFLAGS += --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib/aarch64-linux-gnu -L$(SYSROOT)/usr/lib/aarch64-linux-gnu

$(SYSROOT):
	@mkdir -p $(@D)
	@root=$$(contrib/arm64-root $(patsubst %,lib%-dev,yajl seccomp cap xxhash md fuse3 fdt ssl nghttp2 gtest gmock lmdb)) && ln -sfn $$root $@
endif

configure: configure.ac
	@command -v autoconf >/dev/null || { echo "autoconf is missing: install it, or run 'make packages'" >&2; exit 1; }
	autoconf --force

build/config.mk: configure contrib/config.mk.in
	if [ -x config.status ]; then ./config.status --quiet --recheck && ./config.status --quiet; else ./configure --quiet; fi
	@touch $@

sources = $(sort $(shell find $(1) -name $(filter-out $(ARCH),x86 arm64) -prune -o -name '*.cpp' -print 2>/dev/null))
objects = $(patsubst %.cpp,$(OUT)/$(or $(2),obj)/%.o,$(1))

PROXY := $(call sources,src/proxy)
LIBRARY := $(filter-out src/cli/main.cpp $(PROXY),$(call sources,src oci))
# What the sanitizers need. No unit test or fuzzer runs a command.
SANITIZED := $(filter-out $(foreach folder,cli doctor git image records runtime stage try,src/$(folder)/%),$(LIBRARY))
GUEST := $(call sources,guest)
PROGRAMS := $(call sources,test/programs)
BENCH := $(filter-out %_test.cpp,$(call sources,test/bench))
FUZZERS := $(call sources,test/fuzz)
TESTS := $(filter-out $(PROGRAMS) $(BENCH) $(FUZZERS),$(call sources,test))
UNIT := $(TESTS) test/bench/statistics.cpp guest/system.cpp src/proxy/masker.cpp
EVERYTHING := $(call sources,src oci guest test)

LANGUAGE := -std=c++20 -fsigned-char -Isrc -I. -DRUNCELL_VERSION='"$(VERSION)"'
WARNINGS := -Wall -Wextra -Wconversion -Wno-sign-conversion -Wshadow -Wno-missing-field-initializers
HARDENING.x86 := -fcf-protection
HARDENING.arm64 := -mbranch-protection=standard
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection $(HARDENING.$(ARCH)) -D_FORTIFY_SOURCE=2 -D_GLIBCXX_ASSERTIONS
LINK = $(CXX) $(CXXFLAGS) $(LDFLAGS) -pthread -Wl,--gc-sections,-z,relro,-z,now,-z,noexecstack
LIBRARIES := -l:libyajl_s.a -l:libseccomp.a -l:libcap.a -l:libxxhash.a -l:libmd.a -l:libfuse3.a $(if $(filter arm64,$(ARCH)),-l:libfdt.a)
# A container costs four starts of the program, so the loader is given the C library alone.
STATIC_LIBRARIES := -static-libstdc++ -static-libgcc $(LIBRARIES)
GTEST := -lgtest_main -lgmock -lgtest

# g++ 12 reports overlaps and overflows inside std::string that cannot happen.
COMPILE.obj = $(CXX) $(WARNINGS) -Wno-restrict -Wno-stringop-overflow -Wno-array-bounds $(HARDENING) -ffunction-sections -fdata-sections $(CPPFLAGS) $(CXXFLAGS)

# The code is compiled twice more, by clang, for the sanitizers and the fuzzers.
SANITIZING := clang++ -gline-tables-only -gdwarf-4 -D_GLIBCXX_ASSERTIONS -fpch-instantiate-templates -fno-sanitize-recover=all
# The vptr check opens a pipe, and so raises a false alarm in a test that has used up its descriptors.
COMPILE.asan := $(SANITIZING) -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr
COMPILE.tsan := $(SANITIZING) -fsanitize=thread

# A warning stops no build, since each new compiler has new ones. It is kept beside its object, and fails the lint.
define compiling
$(OUT)/$(1)/source.h.gch: test/support/precompiled.h
$(OUT)/$(1)/tests.h.gch: test/support/precompiled_tests.h test/support/precompiled.h
$(OUT)/$(1)/source.h.gch $(OUT)/$(1)/tests.h.gch: build/config.mk
	@mkdir -p $$(@D)
	@$$(COMPILE.$(1)) $$(LANGUAGE) -x c++-header -o $$@ $$(firstword $$(filter %.h,$$^))

$(call objects,$(TESTS),$(1)): $(OUT)/$(1)/tests.h.gch
$(call objects,$(filter-out $(TESTS),$(EVERYTHING)),$(1)): $(OUT)/$(1)/source.h.gch
$(OUT)/$(1)/%.o: %.cpp
	@mkdir -p $$(@D)
	@echo "  CXX   $$<$(if $(filter-out obj,$(1)), ($(1)))"
	@$$(COMPILE.$(1)) $$(LANGUAGE) -include $$(basename $$(filter %.gch,$$^)) -MMD -MP -c -o $$@ $$< \
	    $$(if $$(MAKE_TERMERR),-fdiagnostics-color) 2>$$@.warnings; status=$$$$?; cat $$@.warnings >&2; exit $$$$status
endef
$(foreach way,obj asan tsan,$(eval $(call compiling,$(way))))
-include $(foreach way,obj asan tsan,$(patsubst %.cpp,$(OUT)/$(way)/%.d,$(EVERYTHING)))

.SECONDEXPANSION:
$(patsubst %,$(OUT)/%/libruncell.a,obj asan tsan): $(OUT)/%/libruncell.a: \
    $$(call objects,$$(if $$(filter obj,$$*),$(LIBRARY),$(SANITIZED)),$$*)
	@rm -f $@
	@$(AR) qcs $@ $^
$(OUT)/obj/libruncell.a $(call objects,$(PROXY)): | $(SYSROOT)

processor-objects: $(call objects,$(call sources,src/sandbox src/vmm/kvm/$(ARCH) test/vmm/kvm/$(ARCH)))
	@! grep . $(^:=.warnings)

$(OUT)/runcell: $(OUT)/obj/src/cli/main.o $(OUT)/obj/libruncell.a
	@echo "  LINK  $@"
	@$(LINK) -pie -o $@ $^ $(STATIC_LIBRARIES)

$(OUT)/runcell-proxy: $(call objects,$(PROXY)) $(OUT)/obj/libruncell.a
	@echo "  LINK  $@"
	@$(LINK) -pie -o $@ $^ $(STATIC_LIBRARIES) -lssl -lcrypto -lnghttp2

$(OUT)/runcell-host:
	@mkdir -p $(@D)
	@ln -sf runcell $@

# With plain -static, the first exception in every VM would sort the whole table of frames.
$(OUT)/guest/init: $(call objects,$(GUEST)) $(OUT)/obj/libruncell.a
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -static-pie -s -o $@ $^ $(LIBRARIES)

$(OUT)/firmware/initrd: $(OUT)/guest/init
	@mkdir -p $(@D)
	@echo init | $(CPIO) --quiet --create --format=newc --owner=0:0 --reproducible --directory=$(<D) >$@

KERNEL_INPUTS = $(LINUX_TARBALL) firmware/build-kernel $(wildcard firmware/patches/*)

$(OUT)/firmware/vmlinux: firmware/trimmed.config firmware/trimmed-$(ARCH).config $(KERNEL_INPUTS)
	@firmware/build-kernel $(LINUX_TARBALL) $(ARCH) trimmed $@

$(OUT)/firmware/vmlinux-generic: firmware/generic-$(ARCH).config $(KERNEL_INPUTS)
	@firmware/build-kernel $(LINUX_TARBALL) $(ARCH) generic $@

generic-firmware: $(OUT)/firmware/vmlinux-generic

# $(OUT)/test/unit holds every unit test; $(OUT)/test/unit-FOLDER, those in test/FOLDER.
$(OUT)/test/unit: $(call objects,$(UNIT)) $(OUT)/obj/libruncell.a
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -o $@ $^ $(GTEST) $(STATIC_LIBRARIES)

$(OUT)/test/unit-%: $$(call objects,$$(call sources,test/$$* test/support)) $(OUT)/obj/libruncell.a
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(GTEST) $(STATIC_LIBRARIES)

$(OUT)/test/bench: $(call objects,$(BENCH)) $(OUT)/obj/libruncell.a
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -static -s -o $@ $^ $(STATIC_LIBRARIES)

# Static, so that tests can copy them into any root.
$(OUT)/test/%: $(OUT)/obj/test/programs/%.o $(OUT)/obj/libruncell.a
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -static -s -o $@ $^ $(STATIC_LIBRARIES)

$(OUT)/test/files_lmdb: STATIC_LIBRARIES += -l:liblmdb.a

test-programs: $(OUT)/test/unit $(OUT)/test/bench $(patsubst test/programs/%.cpp,$(OUT)/test/%,$(PROGRAMS))

$(OUT)/asan/unit $(OUT)/tsan/unit: $(OUT)/%/unit: $$(call objects,$(UNIT),$$*) $(OUT)/%/libruncell.a
	@echo "  LINK  $@"
	@$(COMPILE.$*) -o $@ $^ $(GTEST) $(LIBRARIES)

$(OUT)/fuzz/%: $(OUT)/asan/test/fuzz/%.o $(OUT)/asan/libruncell.a
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(COMPILE.asan) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

.SECONDARY: $(call objects,$(EVERYTHING))
fuzzers: $(patsubst test/%.cpp,$(OUT)/%,$(FUZZERS))
sanitized: $(OUT)/asan/unit $(OUT)/tsan/unit fuzzers

INSTALLER = contrib/install-files $@ $(OUT) '$(DESTDIR)' '$(prefix)' '$(datarootdir)' '$(mandir)' '$(docdir)'

install: all
	@$(INSTALLER)

uninstall:
	@$(INSTALLER)

DISTRIBUTED := .ci .clang-format .clang-tidy .gitignore CHANGELOG.md LICENSE Makefile README.md configure configure.ac \
    bats contrib docs firmware guest man oci src test

dist:
	tar --create --xz --file=build/runcell-$(VERSION).tar.xz --transform='s,^,runcell-$(VERSION)/,S' \
	    --sort=name --owner=0 --group=0 --numeric-owner $(DISTRIBUTED)

deb:
	@contrib/install-packages build deb $(CROSS)
	@$(MAKE) all
	@contrib/make-deb $(OUT) $(subst x86,amd64,$(ARCH))

packages:
	@contrib/install-packages build $(CROSS)

demo:
	@contrib/install-packages build run
	@$(MAKE) all
	@contrib/demo

check:
	@contrib/install-packages build run test deb
	@$(MAKE) all test-programs sanitized
	@test/run

soak:
	@contrib/install-packages build run test
	@$(MAKE) all test-programs
	@test/run --soak

fuzz:
	@contrib/install-packages build test
	@$(MAKE) fuzzers
	@test/run fuzz --seconds 600

check-kubernetes:
	@contrib/install-packages build run test
	@$(MAKE) all build/test/netcheck
	@test/run --kubernetes

check-hosts:
	@contrib/install-packages build run test hosts
	@$(MAKE) all test-programs
	@test/run --hosts

check-arm64:
	@contrib/install-packages build run test arm64 arm64-lab
	@$(MAKE) ARCH=arm64 all test-programs
	@test/run --arm64

check-debian-13:
	@contrib/install-packages debian-13
	@test/on-debian-13 sh -c 'make demo && make check'

bench bench-report:
	@contrib/install-packages build run test bench
	@$(MAKE) all $(addprefix build/test/,bench peer-init netspeed filespeed change-delay touch-memory)
	@test/bench/run $(if $(filter bench-report,$@),--report)

STYLED = $(shell find src oci guest test -name '*.cpp' -o -name '*.h' 2>/dev/null)
SCRIPTS = $(shell grep -rlE '^#!/bin/(ba)?sh|^#!/usr/bin/env bats|^# shellcheck shell=' .ci bats contrib firmware test)

lint:
	@contrib/install-packages build lint arm64
	@clang-format --dry-run --Werror $(STYLED)
	@shellcheck --external-sources --source-path=SCRIPTDIR $(SCRIPTS)
	@flake8 --max-line-length=120 bats
	@test/layers
	@$(MAKE) --keep-going $(patsubst %.cpp,build/tidy/%.ok,$(EVERYTHING))
ifeq ($(NATIVE),x86)
	@$(MAKE) ARCH=arm64 processor-objects
	@clang-tidy-22 --quiet $(wildcard $(addsuffix /vmm/kvm/arm64/*.cpp,src test)) -- $(LANGUAGE) --target=aarch64-linux-gnu 2>/dev/null
endif

build/tidy/source.pch: test/support/precompiled.h
build/tidy/tests.pch: test/support/precompiled_tests.h test/support/precompiled.h
build/tidy/source.pch build/tidy/tests.pch: build/config.mk
	@mkdir -p $(@D)
	@clang++-22 $(LANGUAGE) -fpch-instantiate-templates -x c++-header -o $@ $(firstword $(filter %.h,$^))

# From version 22 it skips the system's headers, and so takes less than half as long. The object stands for the
# headers that the file includes.
build/tidy/%.ok: %.cpp build/$$(if $$(findstring test/fuzz/,$$*),asan,obj)/%.o .clang-tidy \
    build/tidy/$$(if $$(filter $$*.cpp,$(TESTS)),tests,source).pch
	@mkdir -p $(@D)
	@echo "  TIDY  $<"
	@! grep -s . $(filter %.o,$^).warnings
	@clang-tidy-22 --quiet $< -- $(LANGUAGE) -include-pch $(filter %.pch,$^) \
	    -idirafter "$$(clang++ -print-resource-dir)/include" 2>/dev/null
	@touch $@

format:
	@clang-format -i $(STYLED)

clean:
	rm -rf build configure configure~ autom4te.cache config.log config.status
