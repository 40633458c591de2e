//! Signatures: the learned pattern of a machine's use over the week.
