# `make`, `make install` and `make installcheck` work as for any extension; PG_CONFIG picks the server.
PG_CONFIG ?= pg_config
export PG_CONFIG

# The tasks install what is missing first, so they must not need pg_config.
TASKS = demo test test-all test-citus sanitize lint bench versions dist deb distcheck

ifeq ($(filter-out $(TASKS),$(or $(MAKECMDGOALS),all)),)

.PHONY: $(TASKS)
$(TASKS):
	@scripts/setup $@
	@scripts/$@ $(ARGS)

else

EXTENSION = scd2
MODULE_big = scd2
DATA_built = $(patsubst install/%,build/%,$(wildcard install/scd2--*.sql))

SOURCES = $(sort $(wildcard src/*.cpp src/*/*.cpp src/*/*/*.cpp))
# Each major version keeps its own objects, so that going back and forth only links again.
OBJDIR := build/pg$(shell $(PG_CONFIG) --version | grep -oE '[0-9]+' | sed -n 1p)
OBJS = $(SOURCES:src/%.cpp=$(OBJDIR)/%.o)

REGRESS := $(sort $(basename $(notdir $(wildcard sql/*.sql))))
REGRESS_OPTS = --load-extension=scd2 --encoding=UTF8
ISOLATION := $(sort $(basename $(notdir $(wildcard specs/*.spec))))
ISOLATION_OPTS = --load-extension=scd2

# Naming tests of one kind runs only those.
ifeq ($(origin REGRESS),command line)
ISOLATION =
else ifeq ($(origin ISOLATION),command line)
REGRESS =
endif

COMMON_CXXFLAGS = -std=c++20 -Wall -Wextra -Wno-missing-field-initializers $(if $(CI),-Werror)
# ereport() unwinds with longjmp, which C++ exceptions cannot be mixed with.
MODULE_CXXFLAGS = $(COMMON_CXXFLAGS) -fno-exceptions -fno-rtti
# With interposition, no function of ours could be inlined into its neighbours.
PG_CXXFLAGS = $(MODULE_CXXFLAGS) -fno-semantic-interposition -MMD -MP $(COPT)
PG_CPPFLAGS = -Isrc -isystem $(includedir_server) -DXXH_INLINE_ALL
SHLIB_LINK = -lstdc++ -lcrypto
EXTRA_CLEAN = build

# The bitcode rule ignores PG_CXXFLAGS, and the JIT has nothing to inline here.
override with_llvm = no

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's server development files are missing: install them, set PG_CONFIG, or run `make demo`)
endif
include $(PGXS)

-include $(OBJS:.o=.d)

# Another server or other flags rebuild everything.
BUILD_SETTINGS = $(VERSION) $(CXX) $(CXXFLAGS) $(CPPFLAGS)
$(shlib): build/settings
$(OBJS): $(OBJDIR)/%.o: src/%.cpp $(OBJDIR)/common.h.gch
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(CPPFLAGS) -include $(OBJDIR)/common.h -c $< -o $@
# Parsing the standard and the server's headers would otherwise be half of the build.
$(OBJDIR)/common.h.gch: src/pg/server.h $(OBJDIR)/settings
	@echo '#include "pg/server.h"' >$(OBJDIR)/common.h
	$(CXX) $(CXXFLAGS) $(CPPFLAGS) -x c++-header $(OBJDIR)/common.h -o $@
build/settings $(OBJDIR)/settings: FORCE
	@mkdir -p $(@D)
	@echo '$(BUILD_SETTINGS)' | cmp -s - $@ || echo '$(BUILD_SETTINGS)' >$@

$(DATA_built): build/%: install/% $(wildcard install/*)
	@mkdir -p $(@D)
	awk -f install/assemble.awk $< >$@

# The rules need no server, so their tests are an ordinary program.
UNIT_SOURCES = $(wildcard test/unit/*.cpp src/rules/*.cpp)
build/unit: $(UNIT_SOURCES) $(wildcard src/rules/*.h) build/settings
	$(CXX) $(COMMON_CXXFLAGS) -O1 -g $(COPT) -Isrc $(UNIT_SOURCES) -lgtest_main -lgtest -pthread -o $@

unit: build/unit
	build/unit --gtest_brief=1

TIDY = $(addprefix tidy/,$(SOURCES) $(wildcard test/unit/*.cpp))
tidy: $(TIDY)
$(TIDY): tidy/%:
	clang-tidy --quiet $* -- $(MODULE_CXXFLAGS) $(CPPFLAGS)

.PHONY: FORCE unit tidy $(TIDY)

endif
