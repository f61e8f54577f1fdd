//! What an arriving guest must keep of the hardware that it booted on. All else in its description is this node's own.

use anyhow::{Context, Result, ensure};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

const CPU_PARTS: [&str; 5] = ["model", "vendor", "feature", "topology", "maxphysaddr"];

/// Gives `own`, this node's description of a guest, the board, processor and generation of `theirs`.
pub fn carry_over(own: &str, theirs: &str) -> Result<String> {
    let ([own_kind, _, _, _], [kind, board, generation, cpu]) = (read(own)?, read(theirs)?);
    ensure!(kind == own_kind, "only one of the two nodes has KVM; move it with --offline");
    let own_cpu = own.lines().map(str::trim).find(|line| line.starts_with("<cpu ")).context("it has no processor")?;
    let generation = if generation.is_empty() { "<genid/>".to_owned() } else { format!("<genid>{generation}</genid>") };
    let edits = [("machine='pc'", format!("machine='{board}'")), ("<genid/>", generation), (own_cpu, cpu)];
    Ok(edits.iter().fold(own.to_owned(), |xml, (ours, theirs)| xml.replacen(ours, theirs, 1)))
}

/// The kind of domain, its board, its generation, and its `cpu` element written afresh.
fn read(xml: &str) -> Result<[String; 4]> {
    let [mut kind, mut board, mut generation, mut cpu] = <[String; 4]>::default();
    let (mut reader, mut path) = (Reader::from_str(xml), Vec::<String>::new());
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().trim_text(true);
    loop {
        let event = reader.read_event().context("its description is not XML")?;
        if let Event::Start(tag) = &event {
            path.push(tag.name().as_ref().to_owned());
        }
        let place: Vec<_> = path.iter().take(4).map(String::as_str).collect();
        let is_cpu = matches!(place[..], ["domain", "cpu"])
            || matches!(place[..], ["domain", "cpu", part] if CPU_PARTS.contains(&part));
        match (&event, &place[..]) {
            (Event::Eof, []) => return Ok([kind, board, generation, cpu]),
            (Event::Eof, _) => anyhow::bail!("its description is cut short"),
            (Event::Start(tag), ["domain"]) => kind = attribute(tag, "type")?,
            (Event::Start(tag), ["domain", "os", "type"]) => board = attribute(tag, "machine")?,
            (Event::Text(text), ["domain", "genid"]) => generation = word(text)?,
            (Event::Start(tag), [.., name]) if is_cpu => {
                cpu += &format!("<{name}");
                for attribute in tag.attributes() {
                    let attribute = attribute?;
                    cpu += &format!(" {}='{}'", word(attribute.key.as_ref())?, word(&attribute.value)?);
                }
                cpu.push('>');
            }
            (Event::Text(text), _) if is_cpu => cpu += &word(text)?,
            (Event::End(_), [.., name]) if is_cpu => cpu += &format!("</{name}>"),
            _ => {}
        }
        if let Event::End(_) = event {
            path.pop();
        }
    }
}

fn attribute(tag: &BytesStart, name: &str) -> Result<String> {
    word(&tag.try_get_attribute(name)?.with_context(|| format!("its description has no `{name}`"))?.value)
}

/// A plain name or number, which can mean nothing more to libvirt or to QEMU's command line.
fn word(text: &str) -> Result<String> {
    ensure!(text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)), "its description has {text:?}");
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "<domain type='kvm'><genid/><os><type machine='pc'>hvm</type></os>\n<cpu mode='host-model'/>\n\
                       <devices><disk>ours</disk></devices></domain>";
    const THEIRS: &str = "<domain type='kvm'><genid>ab-12</genid><os><type machine='pc-i440fx-9.2'>hvm</type></os>\
                          <cpu mode='custom'> <model fallback='forbid'>EPYC</model><feature name='sse4.1'/><numa/></cpu>\
                          <devices><disk>theirs</disk></devices></domain>";

    #[test]
    fn only_the_board_processor_and_generation_come_from_the_other_node() {
        let expected = "<domain type='kvm'><genid>ab-12</genid><os><type machine='pc-i440fx-9.2'>hvm</type></os>\n\
                        <cpu mode='custom'><model fallback='forbid'>EPYC</model><feature name='sse4.1'></feature></cpu>\n\
                        <devices><disk>ours</disk></devices></domain>";
        assert_eq!(carry_over(OWN, THEIRS).unwrap(), expected);
    }

    #[test]
    fn a_description_that_is_odd_or_for_another_accelerator_is_refused() {
        for (from, to) in [("kvm", "qemu"), ("9.2", "9.2,usb=on"), ("EPYC", "a/b"), ("</domain>", "")] {
            assert!(carry_over(OWN, &THEIRS.replace(from, to)).is_err(), "{to}");
        }
    }
}
