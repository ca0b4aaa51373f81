#pragma once

#include <boost/intrusive/list.hpp>

namespace netshm {

/// Links an object into one List, until `unlink()` is called or the object is destroyed.
using Hook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, Hook T::*Member>
using List = boost::intrusive::list<T, boost::intrusive::member_hook<T, Hook, Member>,
                                    boost::intrusive::constant_time_size<false>>;

}  // namespace netshm
