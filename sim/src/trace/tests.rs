use super::*;

fn numbers(text: &str) -> Vec<(String, Vec<f64>)> {
    Trace::parse(text).unwrap().series().map(|(name, points)| (name.to_owned(), points.to_vec())).collect()
}

fn complaint(text: &str) -> String {
    Trace::parse(text).and_then(|trace| trace.step_s()).unwrap_err().to_string()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let expected = vec![("shop".to_owned(), vec![1.5, 3.0]), ("wiki".to_owned(), vec![2.0, 1234.25])];
    for text in [
        "seconds,shop,wiki\n0,1.5,2\n60,3,1234.25\n",
        "\u{feff}seconds,shop,wiki\r\n0,1.5,2\r\n60,3,1234.25",
        "shop,Time,wiki\n1.5,0,2\n3,60,1234.25\n",
        "seconds;shop;wiki\n0;1.500;2\n60;3;1234.250\n",
        "seconds;shop;wiki\n0;1,5;2\n60;3;1234,25\n",
        "sep=;\nSECONDS;shop;wiki\r0;1,5;2\r60;3;1234,25\r",
        "seconds,shop,,Remarks,wiki\n0,1.5,,checked,2\n60,3,,,1234.25\n",
        "Time,shop,wiki\n1738314000000,1.5,2\n1738314060000,3,1234.25\n",
        "Date;shop;wiki\n31.01.2025 23:59;1,5;2\n01.02.2025;3;1234,25\n",
        "date,shop,wiki\n2025/01/31 09:00:00,1.5,2\n31 Jan 2025 09:01,3,1234.25\n",
        "seconds\tshop\twiki\n0\t1.5\t2\n60\t3\t1234.25\n",
        "Requests, by site\n\n seconds , shop , wiki ,\n0, 1.5, 2,\n,,,\n60, 3, 1.23425e3,\n\n",
        "\"time\",\"shop\",\"wiki\"\n2025-01-31 09:00:00,\"1.5\",2\n2025-01-31T10:01:00+01:00,3,1234.25\n",
    ] {
        assert_eq!(numbers(text), expected, "{text}");
        assert_eq!(Trace::parse(text).unwrap().step_s().unwrap(), 60.0);
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, expected) in [
        ("0,1\n60,2\n", "found no table"),
        ("seconds,a,A\n0,1,2\n", "two columns are named `A`"),
        ("seconds,a\n0,1\n60,2,3\n", "line 3 has 3 cells"),
        ("seconds,a,b\n0,1,2\n60,2\n", "line 3, column `b`: `` is empty"),
        ("seconds,a\n0,-1\n", "line 2, column `a`: `-1` is not from 0"),
        ("seconds,a\n0,NaN\n", "`NaN` is not from 0"),
        ("seconds,a\n0,\"1,234\"\n", "line 2, column `a`: `1,234` may have a decimal mark or"),
        ("seconds;a\n0;7\n60;1.234\n", "line 3, column `a`: `1.234` may have"),
        ("seconds;a\n0;1,5\n60;1.234\n", "another decimal mark"),
        ("seconds,a\n01/02/2024,1\n", "is not a time"),
        ("seconds,a\n01/02/03,1\n", "is not a time"),
        ("seconds,a\n0,\"1,300.25\"\n", "has thousands separators"),
        ("seconds,a,b\n0,n/a,1\n60,2,1\n", "line 2, column `a`: `n/a` is not a plain number"),
        ("time,a\n45688.375,1\n45688.3757,1\n", "day numbers"),
        ("time,a\n1738314000000000,1\n", "too large for seconds"),
        ("seconds,a\n60,1\n0,1\n", "line 3 is not later"),
        ("seconds,a\n0,1\n60,1\n120,1\n300,1\n", "line 5 comes 180 s after"),
        ("seconds,a\n0,1\n", "one row"),
    ] {
        assert!(complaint(text).contains(expected), "{text}: {}", complaint(text));
    }
}

#[test]
fn rows_that_share_a_time_belong_to_subjects_and_are_written_back_in_place() {
    let text = "seconds,vm,cpu,memory\n0,web,1,10\n0,db,2,20\n300,db,4,40\n300,web,3,30\n";
    let series: Vec<_> = numbers(text).into_iter().map(|(_, points)| points).collect();
    assert_eq!(series, [[1.0, 3.0], [10.0, 30.0], [2.0, 4.0], [20.0, 40.0]]);
    let mut written = Vec::new();
    Trace::parse(text).unwrap().write(&mut written).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), text);
}
