//! Slurm's `topology.conf`, as people and `scontrol` write it.

use rbench_suites::mesh::{Topology, hosts};

use crate::support::*;

fn leaves(text: &str) -> Result<String, String> {
    let topology = Topology::parse(text, &hosts::parse_list("n1,n2,root@n3,n4.example.com").unwrap())?;
    Ok(Vec::from_iter(topology.leaves.iter().map(|it| format!("{}{:?}", it.name, it.hosts))).join(" "))
}

#[test]
fn every_usual_form_gives_the_same_leaves_in_tree_order() {
    for text in [
        "SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n2,n4,n9\nSwitchName=empty Nodes=x1\nSwitchName=top Switches=b,empty,a",
        "\u{feff}# racks\r\nswitchname = b  NODES=\"n2, n4\" LinkSpeed=100 # east\r\n\r\n\tSwitchName=a \\\r\n Nodes=n1,n[2-3]\r\n",
        "SwitchName=b Level=0 LinkSpeed=1 Nodes=n[2,4]\nSwitchName=a Level=0 LinkSpeed=1 Nodes=n[1,3] Switches=(null)\n\
         SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=b,a",
        "BlockName=b Nodes=n[2,4]\nBlockName=a BlockIndex=1 Nodes=n[1,3]\nBlockSizes=2,4",
        "BlockName=spare Nodes= BlockSize=4\nBlockName= b Nodes =n2 , n4\nSwitchName=pad Nodes= LinkSpeed = 1\nBlockName=a Nodes= n1,n3",
        "BlockName=spare\nBlockName=b Nodes=N[2,4]\nBlockName=pad BlockIndex=2 BlockSize=2\nSwitchName=a Nodes=n1.example.com,n3",
    ] {
        assert_eq!(leaves(text).as_deref(), Ok("b[1, 3] a[0, 2]"), "{text}");
    }
}

#[test]
fn ibnetdiscover_gives_the_leaf_of_each_hosts_first_device_and_every_cable() {
    let text = r#"
Switch	65 "S-00000000000000a2"		# "MF0;rail1:MQM9700/U1" enhanced port 0 lid 2 lmc 0
[1]	"H-00000000000000c1"[1](c1) 		# "n1 mlx5_10" lid 3 4xNDR
[33]	"S-00000000000000a1"[33]		# "Quantum Mellanox Technologies" lid 9 4xNDR
[65]	"H-00000000000000ff"[1](ff) 		# "Mellanox Technologies Aggregation Node" lid 7 4xNDR

Switch	65 "S-00000000000000a1"		# "Quantum Mellanox Technologies" base port 0 lid 9 lmc 0
[1]	"H-00000000000000b1"[1](b1) 		# "n1 mlx5_2" lid 3 4xNDR
[2][ext 7]	"H-00000000000000b3"[1](b3) 		# "N3 HCA-1" lid 4 4xNDR

Switch	65 "S-00000000000000a3"		# "Quantum Mellanox Technologies" base port 0 lid 8 lmc 0
[17]	"H-00000000000000b4"[1](b4) 		# "n4 mlx5_2" lid 5 4xNDR

Ca	1 "H-00000000000000b1"		# "n1 mlx5_2"
[1](b1) 	"S-00000000000000a1"[1]		# lid 3 lmc 0 "Quantum Mellanox Technologies" lid 9 4xNDR
"#;
    assert_eq!(leaves(text).as_deref(), Ok("0x00000000000000a1[0, 2] 0x00000000000000a3[3]"));
    let cables = Topology::parse(&text.replace('\n', "\r\n"), &["n1".into()]).unwrap().cables;
    assert_eq!((cables.len(), &cables["0x00000000000000c1"]), (2, &("rail1".into(), 1)));
    assert_contains(&leaves(&text.replace("(b4)", "")).unwrap_err(), "line 12: it is not a port");
}

#[test]
fn a_bad_line_is_refused_with_its_number() {
    for (line, words) in [
        ("SwitchName=b Node=n2", "`Node` is not"),
        ("SwitchName=b n2", "KEY=VALUE"),
        ("SwitchName=b Nodes=n[2-", "without its ]"),
        ("Nodes=n2", "no SwitchName"),
        ("SwitchName=a Nodes=n2", "already on line 1"),
        ("SwitchName=b Switches=c", "no line has SwitchName=c"),
        ("SwitchName=b Switches=a,b", "loop"),
        ("Include more.conf", "does not follow Include"),
    ] {
        let error = leaves(&format!("SwitchName=a Nodes=n1\n\n{line}")).unwrap_err();
        assert!(error.starts_with("line 3: ") && error.contains(words), "{error}");
    }
    let scratch = Scratch::new();
    let mesh = "PATH=/nowhere rbench mesh --hosts a,b --topology t.conf";
    scratch.write("t.conf", "SwitchName=s Nodes=a,b\nnonsense");
    scratch.run(mesh).expect(2, "t.conf, line 2");
    scratch.write("t.conf", "SwitchName=s Nodes=c,d");
    scratch.run(mesh).expect(2, "names none of the hosts");
}
