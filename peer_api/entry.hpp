#pragma once

#include "core/hints.hpp"
