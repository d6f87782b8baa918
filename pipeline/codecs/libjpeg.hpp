#pragma once

// libjpeg's headers, in the order that they need.

#include <cstdio>

#include <jpeglib.h>

#include <jerror.h>

#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2000000
#error "feedline needs libjpeg-turbo 2.0 or later, such as Debian's libjpeg62-turbo-dev"
#endif
