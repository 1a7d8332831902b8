import pytest

from fsar.errors import FsarError, UsageError
from fsar.pipeline.datasets import ListingOptions, list_videos


def parts(listing):
    return [(video.source.start, video.source.end) for video in listing.videos]


def two_parts(headings, first="1,2", second="3,5"):
    return f"path,label,{headings}\nv/a.mp4,x,{first}\nv/a.mp4,x,{second}\n"


@pytest.mark.parametrize(
    ("start", "end", "first", "second"),
    [
        ("from", "to", "1,2", "3,5"),
        ("onset", "offset", "1.0,2.0", "3.0,5.0"),
        ("start_timestamp", "stop_timestamp", "00:00:01.00,00:00:02.00", "00:00:03.00,00:00:05.00"),
        ("start_time_ms", "endTimeMs", "1000,2000", "3000,5000"),
        ("начало", "конец", "1 s,2 s", "3 s,5 s"),
        ("start", "finish", "1,2", "3,5"),
    ],
)
def test_columns_that_could_hold_times_are_asked_about(read, start, end, first, second):
    table = two_parts(f"{start},{end}", first, second)
    with pytest.raises(FsarError, match=f"(?s)'{end}' could hold times.*end={end}.*ignore={end}"):
        read(table)
    with pytest.raises(FsarError, match=f"'{end}' could hold times"):
        read(table, column=[f"start={start}"])
    assert parts(read(table, column=[f"start={start}", f"end={end}"])) == [(1, 2), (3, 5)]
    assert parts(read(table, column=[f"ignore={start}", f"ignore={end}"])) == [(None, None)]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        *(("part", cell) for cell in ["1-2", "[1.5; 2]", "from 1 to 2", '"{""a"":9,""b"":12}"', "0:59-1:02"]),
        ("von,bis", "9 Sek,12 Sek"),
        ("von,bis", '"9,5","12,25"'),
        ("始,终", "1秒,2秒"),
        ("von,bis", "0 days 00:00:01,0 days 00:00:02"),
        ("start,end,von,bis", ",,3,4"),
        ("onset,length", "12,2"),
        ("start,length", "12,2"),
        ("start_frame_id", "30"),
    ],
)
def test_times_are_noticed_with_one_row_for_each_video(read, headings, cells):
    with pytest.raises(FsarError, match="could hold times"):
        read(f"path,label,{headings}\nv/a.mp4,x,{cells}\n")


def test_rows_of_one_clip_that_differ_are_asked_about(read):
    table = two_parts("part,note", "first half,ok", "second half,ok").replace("v/a", "./v/a", 1)
    with pytest.raises(FsarError, match=r"line 3: .*line 2 too, but 'part' differs.*--column ignore=part$"):
        read(table)
    assert parts(read(table, column=["ignore=part"])) == [(None, None)]


def test_columns_that_cannot_change_the_clips_need_no_answer(read):
    listing = read(
        "path,label,ID,fps,width,label_id,subject,video_id,confidence,duration,created,location,size,target\n"
        "v/a.mp4,x,1,25,640,0,12,101,0.9,3.2,2024-01-02 10:00,base,480x640,0\n"
        "w/a.mp4,y,2,30,1280,1,13,102,0.8,4.5,2024-01-03 11:30,base,720x1280,1\n"
    )
    assert parts(listing) == [(None, None)] * 2


def test_the_question_ends_with_flags_that_answer_it(read):
    with pytest.raises(FsarError, match=r"give --column ignore=from --column 'ignore=to \(s\)'$"):
        read(two_parts("from,to (s)"))


@pytest.mark.parametrize(
    ("headings", "first", "second"),
    [("label,class", "0,wave", "1,clap"), ("class,action", "A,wave", "A,clap")],
)
def test_a_second_column_that_could_be_the_label(read, headings, first, second):
    table, other = f"path,{headings}\nv/a.mp4,{first}\nw/a.mp4,{second}\n", headings.split(",")[1]
    with pytest.raises(FsarError, match=f"could be the label.*--column label={other}"):
        read(table)
    assert [video.label for video in read(table, column=[f"label={other}"]).videos] == ["clap", "wave"]


def test_a_coarser_label_needs_no_answer(read):
    assert len(read("path,label,category\nv/a.mp4,wave,hand\nw/a.mp4,clap,hand\n").prompts) == 2


@pytest.mark.parametrize("cell", ["", "n/a", "cage 2", "s1", "2024-01-05", "5.1.2024", "the test went well"])
def test_other_columns_are_passed_over(read, cell):
    assert parts(read(f"id,path,label,note\n1,v/a.mp4,x,{cell}\n")) == [(None, None)]


@pytest.mark.parametrize("heading", ["frame_start", "StartFrame", "start (min)", "start_idx", "onset_us"])
def test_other_units_are_never_read_as_seconds(read, heading):
    table = two_parts(f"{heading},end")
    with pytest.raises(FsarError, match="could hold times"):
        read(table)
    with pytest.raises(FsarError, match=r"line 2: the start '1' is not in seconds.*frame rate"):
        read(table, column=[f"start={heading}"])


def test_milliseconds_with_a_separator_are_ambiguous(read):
    with pytest.raises(FsarError, match=r"could be 1\.500 or 1500"):
        read("path;label;t (ms)\nv/a.mp4;x;1.500\n", column=["start=t (ms)"])


def test_durations(read):
    assert parts(read(two_parts("start,duration", "0.1,0.2", "3,2"))) == [(0.1, 0.3), (3, 5)]
    assert parts(read(two_parts("start,end,duration", "1,2,60", "3,,2"))) == [(1, 2), (3, 5)]
    assert parts(read(two_parts("start,len"), column=["duration=len"])) == [(1, 3), (3, 8)]
    with pytest.raises(FsarError, match="'finish' could hold times"):  # 60 may be the video's length
        read(two_parts("start,finish,duration", "1,2,60", "3,5,60"))
    with pytest.raises(FsarError, match="'duration' differs"):
        read(two_parts("duration", "1", "2"))


@pytest.mark.parametrize(
    "values",
    ["train,test,test", "base,novel,base", "1,0,0", "1,2,2", "tr,va,te", "Y,N,N", "x,,", "seen,seen,unseen"],
)
def test_columns_that_could_hold_splits_are_asked_about(read, values):
    rows = "v/a.mp4,x,1,2,{}\nw/a.mp4,y,1,2,{}\nv/été.mp4,z,1,2,{}\n".format(*values.split(","))
    table = f"path,label,start,end,partition\n{rows}"
    with pytest.raises(FsarError, match=r"could hold splits.*--column split=partition"):
        read(table)
    assert {video.split for video in read(table, column=["ignore=partition"]).videos} == {"test"}
    assert {video.split for video in read(table, as_split="val").videos} == {"val"}


def test_any_field_may_be_named(read):
    table = "Datei;Tat;Teil;Wer;label\nv/a.mp4;x;train;anna;other\n"
    with pytest.raises(FsarError, match="--column path=HEADING"):
        read(table)
    (video,) = read(table, column=["path=datei", "label=Tat", "split = Teil", "group=Wer"]).videos
    assert (video.id, video.split, video.group) == ("x/a", "train", "anna")


def test_two_columns_of_one_name(read):
    with pytest.raises(FsarError, match="two columns are called 'label'"):
        read("path,label,label\nv/a.mp4,x,y\n")


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (["onset"], "takes FIELD=HEADING"),
        (["begin=from"], "FIELD is one of"),
        (["start=from", "start=to"], "two columns for the start"),
        (["end=to", "duration=from"], "both say where a clip ends"),
        (["start=form"], "no column 'form'.*'from', 'to'"),
    ],
)
def test_mistakes_in_the_flag(read, column, reason):
    with pytest.raises(FsarError, match=reason):
        read(two_parts("from,to"), column=column)


def test_only_tables_have_columns(tmp_path):
    with pytest.raises(UsageError, match="Leave it out for folder"):
        list_videos("folder", tmp_path, ListingOptions(column=["start=from"]))


def boris(source="player #1:v/a.mp4", offset="0.000"):
    header = (
        "Observation id,Observation date,Description,Source,Time offset (s),Media duration (s),FPS (frame/s),"
        "Subject,Behavior,Behavioral category,Behavior type,Start (s),Stop (s),Duration (s),Media file name,"
        "Image index start,Image index stop,Comment start"
    )
    rows = [
        f"{cage},2024-01-05 10:00:00,cage {cage},{source},{offset},600.000,25.000,m1,{behavior},,STATE,"
        f"{start}.000,{start + 2}.500,2.500,v/a.mp4,{25 * start},NA,"
        for cage, behavior, start in [(2, "groom", 1), (3, "rear", 7)]
    ]
    return "\n".join(["Aggregated events", "Media file(s),v/a.mp4", "", header, *rows])


def test_the_export_of_boris(read):
    listing = read(boris())
    assert parts(listing) == [(1, 3.5), (7, 9.5)]
    assert listing.prompts == {"groom": "groom", "rear": "rear"}


@pytest.mark.parametrize("change", [{"source": "player #1:w/a.mp4;v/a.mp4"}, {"offset": "12.000"}])
def test_times_of_boris_that_do_not_count_from_the_start_of_the_file(read, change):
    with pytest.raises(FsarError, match="times count from the start of each file"):
        read(boris(**change))
