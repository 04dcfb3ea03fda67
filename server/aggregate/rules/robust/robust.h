/* The rules that withstand some bad updates. docs/guides/robust-rules.md defines them. */
#pragma once

#include "server/aggregate/rules/rule.h"

extern const fa_rule fa_rule_median, fa_rule_trimmed_mean, fa_rule_krum, fa_rule_multi_krum, fa_rule_bulyan;
