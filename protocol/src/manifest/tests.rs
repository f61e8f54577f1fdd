use super::*;
use crate::*;

const SHOP: &str = r#"[app.shop]
hosts = ["shop.example.org"]
memory = "512MiB"
process = { command = ["./shop"] }
"#;

fn parse(text: &str) -> Result<Manifest, ManifestError> {
    Manifest::parse(text, Path::new("/srv"))
}

fn only_app(text: &str) -> AppSpec {
    parse(text).unwrap().apps.into_values().next().unwrap()
}

#[track_caller]
fn assert_refused(text: &str, line: usize, cause: &str, fix: &str) {
    let error = parse(text).unwrap_err();
    assert!(error.line == line && error.cause.contains(cause) && error.fix.contains(fix), "{error}");
}

#[test]
fn settings_left_out_take_their_defaults() {
    let program = Program::Process(ProcessSpec { command: vec!["./shop".into()], ..Default::default() });
    assert_eq!(only_app(SHOP), AppSpec { hosts: vec!["shop.example.org".into()], ..AppSpec::new(Mib(512), program) });
}

#[test]
fn every_setting_is_read() {
    let spec = only_app(
        r#"[app.api]
        hosts = ["api.example.org", "*.api.example.org"]
        paths = ["/v1/", "/v2"]
        protocol = "HTTP2"
        sticky = true
        health = "/up?deep=1"
        value_per_request = 0.02
        memory = "128MiB"
        max_memory = "1GiB"
        min_cpu = 0.5
        max_cpu = 2
        min_instances = 0
        max_instances = 4
        keep_warm = true
        requires = { zone = "a", gpu = true }
        vm = { image = "./api.qcow2", kernel = "/boot/k", initrd = "i", cmdline = "quiet", port = 80 }"#,
    );
    assert_eq!(spec.hosts, ["api.example.org", "*.api.example.org"]);
    assert_eq!(spec.paths, ["/v1", "/v2"]);
    assert_eq!((spec.protocol, spec.sticky, spec.health.as_deref()), (HttpVersion::Http2, true, Some("/up?deep=1")));
    assert_eq!((spec.worth, spec.memory, spec.max_memory), (Worth::PerRequest(0.02), Mib(128), Mib(1024)));
    assert_eq!((spec.min_cpu, spec.max_cpu), (Cores(0.5), Some(Cores(2.0))));
    assert_eq!((spec.min_instances, spec.max_instances, spec.keep_warm), (0, Some(4), true));
    assert_eq!(spec.requires, [("zone".into(), "a".into()), ("gpu".into(), "true".into())].into());
    let Program::Vm(vm) = spec.program else { panic!("not a VM") };
    assert_eq!([vm.image, vm.kernel, vm.initrd], ["/srv/api.qcow2", "/boot/k", "/srv/i"].map(|path| Some(path.into())));
    assert_eq!((vm.cmdline.as_deref(), vm.port), (Some("quiet"), 80));
}

const API: &str = "[app.api]\nhosts = ['api']\nmemory = '64MiB'\n[app.api.container]\nimage = 'api:1.4'\nport = 80\n";

#[test]
fn a_container_is_read_and_its_mounts_are_required_of_nodes() {
    let spec = only_app(&format!("{API}user = 33\nmounts = {{ uploads = '/srv/up/' }}\nscratch = '/var/cache'"));
    assert_eq!(spec.requires, [mount_label("uploads")].into());
    let expected = ContainerSpec {
        image: "api:1.4".into(),
        port: 80,
        user: Some("33".into()),
        mounts: [("uploads".into(), "/srv/up".into())].into(),
        scratch: ["/var/cache".into()].into(),
        ..Default::default()
    };
    assert_eq!(spec.program, Program::Container(expected));
    assert_eq!(only_app(&SHOP.replace("] }", "], mounts = ['uploads'] }")).requires, spec.requires);
}

#[test]
fn bad_storage_or_a_bad_image_is_refused() {
    for (line, cause, fix) in [
        ("mounts = ['/srv/up']", "cannot name shared storage", "--mount"),
        ("mounts = { up = 'srv' }", "not an absolute path", "`/"),
        ("mounts = { up = '/a/../b' }", "not an absolute path", "`..`"),
        ("mounts = { up = '/' }", "already", "another"),
        ("mounts = { up = '/a', down = '/a' }", "already", "another"),
        ("scratch = ['/a']\nmounts = { up = '/a' }", "both", "remove"),
        ("user = 'a b'", "not a user", "number"),
    ] {
        assert_refused(&format!("{API}{line}"), 7, cause, fix);
    }
    for image in ["", "./api.tar", "https://example.org/api", "api/../x", "api?x"] {
        assert_refused(&API.replace("api:1.4", image), 5, "not the name of an image", "docker pull");
    }
    assert_refused(&SHOP.replace("] }", "], mounts = { up = '/a' } }"), 4, "cannot choose", "BOURSE_MOUNT");
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let mut variants = vec![
        format!("\u{feff}{SHOP}"),
        SHOP.replace('\n', " \r\n"),
        SHOP.replace(r#"["shop.example.org"]"#, r#"" Shop.Example.ORG. ""#),
        format!("{SHOP}paths = ['/']"),
    ];
    variants.extend(["512M", "512 MiB", "0.5GB", "512mb", "512Mi", "524288k"].map(|size| SHOP.replace("512MiB", size)));
    for variant in variants {
        assert_eq!(only_app(&variant), only_app(SHOP), "{variant}");
    }
}

#[test]
fn a_spelling_that_is_in_doubt_is_refused_by_name() {
    for (text, fix) in [
        (SHOP.replace("512MiB", "0,5GB"), "512MiB"),
        (SHOP.replace("512MiB", "512"), "512MiB"),
        (SHOP.replace("memory", "Memory"), "did you mean `memory`"),
        (SHOP.replace('\n', "\r"), "line ends"),
        (format!("```toml\n{SHOP}```"), "backticks"),
        (format!("{SHOP}priority = 1,5"), "numbers like 1.5"),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.fix.contains(fix), "{error}");
    }
}

#[test]
fn an_error_quotes_its_line_and_marks_the_fault() {
    let error = parse(&SHOP.replace("memory", "memroy")).unwrap_err();
    let expected =
        "line 3: `shop` has no setting `memroy`\n    memroy = \"512MiB\"\n    ^^^^^^\nfix: did you mean `memory`?";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_bad_setting_is_refused_with_its_line_cause_and_fix() {
    for (line, cause, fix) in [
        ("priority = 0", "must be from", "priority = 2"),
        ("priority = nan", "must be from", "priority = 2"),
        ("priority = \"high\"", "a number", "priority = 2"),
        ("priority = 1,5", "not TOML", "like 1.5"),
        ("Priority = 2", "no setting", "`priority`"),
        ("min-instances = 2", "no setting", "`min_instances`"),
        ("min_instances = 1.5", "whole number", "= 2"),
        ("max_memory = 1024", "a unit", "512MiB"),
        ("max_memory = \"1,5GB\"", "a unit", "512MiB"),
        ("max_memory = \"1MiB\"", "less than `memory`", "raise"),
        ("max_memory = 1GiB", "not TOML", "in quotes"),
        ("health = “/up”", "not TOML", "curly"),
        ("health: /up", "not TOML", "not YAML"),
        ("health = \"up\"", "not a path", "`/`"),
        ("health = \"/a\\r\\nb\"", "not a path", "percent-encode"),
        ("paths = [\"/api/*\"]", "not a path prefix", "`/api`"),
        ("protocol = \"htp2\"", "cannot be", "`http2`"),
        ("env = { A = \"b\" }", "no setting", "[app.NAME.process]"),
        ("memory = \"1GiB\"", "duplicate", "remove"),
        ("vm = { image = \"a\", port = 80 }", "cannot both", "remove"),
    ] {
        assert_refused(&format!("{SHOP}{line}\n"), 5, cause, fix);
    }
}

#[test]
fn a_bad_shape_is_refused_with_its_line_cause_and_fix() {
    for (old, new, line, cause, fix) in [
        ("app.shop", "apps.shop", 1, "no setting `apps`", "`app`"),
        ("app.shop", "shop", 1, "outside any application", "[app.NAME]"),
        ("app.shop", "app", 2, "no name", "[app.NAME]"),
        ("app.shop", "app.Shop", 1, "not an application name", "`shop`"),
        ("memory = \"512MiB\"", "", 1, "needs `memory`", "256MiB"),
        ("shop.example.org", "https://shop.example.org:80/", 2, "not a host", "just `shop.example.org`"),
        ("[\"./shop\"]", "\"python3 shop.py\"", 4, "must be a list", r#"["python3", "shop.py"]"#),
        ("[\"./shop\"]", "[]", 4, "at least one", "command ="),
        ("] }", "], env = { PORT = 80 } }", 4, "sets `PORT`", "$HOST:$PORT"),
        ("] }", "], priority = 2 }", 4, "no setting", "move it up"),
        (SHOP, "# nothing", 1, "no application", "[app.NAME]"),
    ] {
        assert_refused(&SHOP.replace(old, new), line, cause, fix);
    }
}

#[test]
fn two_applications_cannot_claim_one_host_and_path() {
    let twin = SHOP.replace("app.shop", "app.cart");
    assert_refused(&format!("{SHOP}{twin}"), 6, "`shop` and `cart` both claim shop.example.org", "`paths`");
    assert!(parse(&format!("{SHOP}{twin}paths = ['/cart']")).is_ok());
}

#[test]
fn a_live_application_keeps_its_host_unless_the_manifest_moves_it() {
    let name: AppName = "shop".parse().unwrap();
    let catalogue = Catalogue {
        apps: [(name.clone(), App::new(name, Revision(1), only_app(SHOP)).into())].into(),
        ..Catalogue::default()
    };
    let check = |text: &str| parse(text).unwrap().check_against(&catalogue);
    let twin = SHOP.replace("app.shop", "app.cart");

    assert_eq!(check(SHOP), Ok(()));
    assert_eq!(check(&twin).unwrap_err().line, 2);
    assert_eq!(check(&format!("{twin}{}", SHOP.replace("shop.example", "old.example"))), Ok(()));
}

#[test]
fn a_manifest_past_a_limit_is_refused() {
    assert_refused(&"#".repeat(Manifest::MAX_BYTES + 1), 1, "larger than 8 MiB", "split");
    assert_refused(&format!("{SHOP}paths = [{}]", "'/a',".repeat(101)), 5, "more than 100", "remove");
    assert_refused(&format!("{SHOP}paths = {}", "[".repeat(100_000)), 5, "not TOML", "");
}

#[test]
fn a_manifest_cut_anywhere_does_not_panic() {
    let text = format!("{SHOP}health = \"/é\" # “x”\r\n");
    let accepted = text.char_indices().filter(|(cut, _)| parse(&text[..*cut]).is_ok()).count();
    assert_eq!(accepted, 2, "only the cuts just before and after the fourth line's end are whole");
}

#[test]
fn a_cloud_image_takes_user_data_with_any_line_ends() {
    let vm =
        |settings: &str| format!("[app.wiki]\nhosts = \"wiki\"\nmemory = \"1GiB\"\nvm = {{ port = 80, {settings} }}");
    let text = vm(r#"image = "i", disk = "10GiB", resume = true, user_data = "\r\n#cloud-config\r\n{}""#);
    let Program::Vm(spec) = only_app(&text).program else { panic!("not a VM") };
    assert_eq!((spec.disk, spec.resume), (Some(Mib(10240)), true));
    assert_eq!(spec.user_data.unwrap(), "#cloud-config\n{}");

    assert_refused(&vm(r#"image = "i", user_data = "./cloud.yaml""#), 4, "would ignore", "#cloud-config");
    assert_refused(&vm(r#"kernel = "k", disk = "1GiB""#), 4, "needs an `image`", "add one");
}

fn service(name: &str, settings: &str) -> String {
    format!("[service.{name}]\n{settings}\nmemory = '32MiB'\nprocess.command = ['{name}']\n")
}

/// Checks `text` against a cluster to which `live` was applied.
fn check(text: &str, live: &str) -> Result<(), ManifestError> {
    let listed = |specs: BTreeMap<AppName, AppSpec>| {
        specs.into_iter().map(|(name, spec)| (name.clone(), App::new(name, Revision(1), spec).into())).collect()
    };
    let live = parse(live).unwrap();
    parse(text)?.check_against(&Catalogue {
        apps: listed(live.apps),
        services: listed(live.services),
        ..Catalogue::default()
    })
}

#[test]
fn needs_may_name_services_of_the_manifest_or_of_the_cluster() {
    let text = format!("{SHOP}needs = ['Proxy', ' cache ']\n{}", service("proxy", "needs = 'cache'"));
    check(&text, &service("cache", "needs = []")).unwrap();
    for (name, spec) in parse(&text).unwrap().all() {
        Manifest::write(name, spec).unwrap();
    }
}

#[test]
fn a_need_that_cannot_be_met_is_refused_at_its_line() {
    let live = format!("{SHOP}{}{}", service("cache", ""), service("proxy", "needs = ['cache']"));
    let container = "[service.web]\nneeds = ['cache']\nmemory = '32MiB'\ncontainer = { image = 'a', port = 1 }";
    for (text, line, cause, fix) in [
        (service("a", "needs = ['cach']"), 2, "`cach`, which is not a service", "did you mean `cache`"),
        (service("a", "needs = ['queue']"), 2, "`queue`, which is not a service", "[service.queue]"),
        (service("a", "needs = ['shop']"), 2, "is an application", "dispatcher"),
        (service("a", "needs = ['a']"), 2, "a → a", "remove"),
        (service("a", "needs = ['b']") + &service("b", "needs = ['a']"), 6, "a → b → a", "remove"),
        (service("cache", "needs = ['proxy']"), 2, "cache → proxy → cache", "remove"),
        (container.to_owned(), 2, "out of a container's reach", "listen = \"bridge\""),
        (service("cache", "listen = 'bridge'"), 1, "cannot change its `listen`", "another name"),
        (service("shop", ""), 1, "is an application", "bourse remove shop"),
        (format!("{SHOP}{}", service("shop", "")), 5, "the name of two things", "rename"),
        (service("a_b", ""), 1, "cannot have `_`", "`a-b`"),
        (service("a", "hosts = ['a']"), 2, "only for applications", "remove it"),
    ] {
        let error = check(&text, &live).unwrap_err();
        assert!(error.line == line && error.cause.contains(cause) && error.fix.contains(fix), "{error}");
    }
}

#[test]
fn a_singleton_has_exactly_one_instance() {
    let spec = only_app(&format!("{SHOP}singleton = true"));
    assert_eq!((spec.singleton, spec.min_instances, spec.max_instances), (true, 1, Some(1)));
    for setting in ["min_instances = 0", "min_instances = 2", "max_instances = 2"] {
        assert_refused(&format!("{SHOP}singleton = true\n{setting}"), 6, "exactly one", "remove `m");
    }
}
