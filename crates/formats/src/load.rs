//! Load traces: `time,host,cpu`.
