/* The bounds of an update's weight, unless that is 0. */
#pragma once

#define FA_MIN_WEIGHT 0x1p-32
#define FA_MAX_WEIGHT 0x1p53
