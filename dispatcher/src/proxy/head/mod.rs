//! What changes in the head of a message on its way through (RFC 9110, section 7.6).
//!
//! No head is passed on as it came. Each is parsed, by httparse or by h2, and written anew from its fields, with
//! framing of the dispatcher's own. So the next hop cannot read it otherwise than this one did.

mod fields;
mod reply;
mod request;

pub use self::fields::{Lines, fields_of, vet_trailers};
pub use self::reply::ReplyHead;
pub use self::request::{Head, Origin, Parsed};
