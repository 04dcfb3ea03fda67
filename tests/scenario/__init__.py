"""Random stories, played against real daemons. docs/internals/testing.md says how to run and extend them.

A seed decides a plan (the topology and the options) and a list of events. The events are played one after
another, while a ledger records what was sent and what came back. The story then ends with honest sites, which
must be able to finish the run. Last, the ledger is checked against the daemon's history and a reference.

    plan        draws a topology and a legal set of options
    model       the small model that every story trains, and its tensors' roles
    updates     random updates in every encoding, and faulty ones
    deployment  the daemons of each topology
    raw_sites   sites that make their own gRPC calls
    stock_sites sites that run the Python package's loop
    scene       all of these together, as events see them
    events      what can happen in a story
    ending      the honest sites' last rounds
    ledger      what happened in one run
    reference   the arithmetic of every rule and optimiser, in NumPy
    checks      what must be true of a ledger
    story       plays a seed, and shrinks a story that fails

Pushes and the stock sites run beside the events, so the same seed need not give the same interleaving. Every
check therefore holds for any order in which the daemon could have seen the calls.
"""
