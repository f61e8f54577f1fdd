//! Members that were given the same name, as those of one host are by default.

use std::collections::HashMap;

use bourse_protocol::{Member, MemberId, Roster};

/// Adds the start of its id to the name of each member that shares it with another of its role: `web@3fa9c1d2`.
///
/// One that is alone in being up keeps the plain name, since it has usually replaced the others.
pub(crate) fn told_apart(mut members: Vec<Member>) -> Roster {
    let mut bearers = HashMap::<_, Vec<_>>::new();
    for member in &mut members {
        bearers.entry((member.role as u8, member.name.clone())).or_default().push(member);
    }
    for namesakes in bearers.into_values().filter(|namesakes| namesakes.len() > 1) {
        let one_is_up = namesakes.iter().filter(|member| member.up).count() == 1;
        for member in namesakes.into_iter().filter(|member| !(one_is_up && member.up)) {
            member.name += &mark(member.id);
        }
    }
    members.into_iter().collect()
}

/// A member's name as its `--name` has it.
pub fn given_name(name: &str, id: MemberId) -> &str {
    if name.contains('@') { name.strip_suffix(&mark(id)).unwrap_or(name) } else { name }
}

fn mark(id: MemberId) -> String {
    format!("@{:.8}", id.to_string())
}

#[cfg(test)]
mod tests {
    use bourse_protocol::Role::{Dispatcher, Node};

    use super::*;

    #[test]
    fn only_namesakes_of_one_role_are_marked_and_a_sole_survivor_is_not() {
        let members =
            [("a", Node, true), ("a", Node, true), ("a", Dispatcher, true), ("b", Node, false), ("b", Node, true)];
        let members = members.into_iter().zip(1..).map(|((name, role, up), number): (_, u128)| {
            let (id, address) = (MemberId(number << 124), ([127, 0, 0, 1], 1).into());
            Member { id, name: name.to_owned(), role, address, boot: 1, up }
        });
        let roster = told_apart(members.collect());
        let names: Vec<_> = roster.members().map(|member| &member.name).collect();
        assert_eq!(names, ["a@10000000", "a@20000000", "a", "b@40000000", "b"]);
        assert_eq!(roster.members().map(|member| given_name(&member.name, member.id)).collect::<String>(), "aaabb");
    }
}
