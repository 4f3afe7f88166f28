// What the unit tests have compiled once.
#include <gmock/gmock.h>

#include "test/support/precompiled.h"
