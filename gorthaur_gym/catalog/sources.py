"""The files, checksums, URLs, credit and terms of each real dataset."""

from typing import NamedTuple

from gorthaur_gym.core.validation import check_choice


class DataFile(NamedTuple):
    path: str  # relative to the data directory
    sha256: str | None  # None if `gorthaur data import` creates the file, or if it is optional
    urls: tuple[str, ...] = ()


class DatasetSource(NamedTuple):
    title: str
    credit: str
    terms: str
    files: tuple[DataFile, ...]
    simulated_env_id: str | None = None
    archive: DataFile | None = None  # the zip file that contains `files`, if any
    optional_files: tuple[DataFile, ...] = ()  # stored if the archive or the import has them
    request_instructions: str | None = None  # instructions for a dataset with no public URL


_RSASM_URL = (
    "https://raw.githubusercontent.com/ngutowski/algossim/"
    "b2f65f464ece3d9b57e0c9a545a49fc35ac506af/data/rsasm/"
)
_RSASM_CHECKSUMS = {
    "classes.txt": "87c5522fe5e723d5285d80f6f172f2bc1d4edfb7132e3a37aebaafb163e9e821",
    "descriptions.txt": "2945c78afe382221b9c9b6ecfd45ad6abf7e9b54a7befcd0789c4a7861848256",
    "predictions.txt": "d36531a285e7545c9cfb44451151ed40bddd2fe8753f3bcf29e66adf6834d4e7",
}
_JESTER_URLS = (
    "https://eigentaste.berkeley.edu/dataset/jester_dataset_1_1.zip",
    "https://raw.githubusercontent.com/BerkeleyAutomation/Jester-Frontend/"
    "4449c6e7f4a8d3644308f5c5edc7e11404ea808b/dataset/jester_dataset_1_1.zip",
)
_MOVIETWEETINGS_URL = (
    "https://raw.githubusercontent.com/sidooms/MovieTweetings/"
    "44c525d0c766944910686c60697203cda39305d6/snapshots/100K/"
)
_MOVIETWEETINGS_CHECKSUMS = {
    "ratings.dat": "c0dd868c2632d10002ebc928ddc5345f33adeaa59eca52c2941c26a2c5e36fd6",
    "movies.dat": "e63fb84bc734e3c574f135634a40d3cbafab22b8f94f5fc0b80f80d1d2076efc",
}
_ONLINE_RETAIL_URL = (
    "https://raw.githubusercontent.com/databricks/Spark-The-Definitive-Guide/"
    "4ba5601eb9b9aed1d01ab79775e3af228216ff6f/data/retail-data/all/online-retail-dataset.csv"
)
_KUAIRAND_URL = (
    "https://raw.githubusercontent.com/ShiningBrightLike/Recommendation_KuaiRand/"
    "1a71c51be5ed208e20ee089919158a06e72b0b7f/KuaiRand-Pure/data/"
)
_KUAIRAND_CHECKSUMS = {
    "log_random_4_22_to_5_08_pure.csv": (
        "60b80994da969cd53da4d50c37ba3dafd6fb185df804c92c8410df34845a9d2c"
    ),
    "log_standard_4_08_to_4_21_pure.csv": (
        "5bb6eb0b3d9f47e5436cb5dc82ee1899b845ebf9750a5560b801e929e18bd41c"
    ),
    "user_features_pure.csv": "dc729a656301b4c6d07f713fe41d05ec9bfaab670b90e531c70037caf033c011",
    "video_features_basic_pure.csv": (
        "a6f7ee02684c5777422306cdc416e170302288aa89aca9dfea995edbd625bcc2"
    ),
}
_UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
_UCI_CREDIT = "UCI Machine Learning Repository"
_UCI_TERMS = "See the dataset's page at archive.ics.uci.edu, and cite it"

_PMLB_URLS = (
    "https://github.com/EpistasisLab/pmlb/raw/master/datasets/",
    "https://raw.githubusercontent.com/EpistasisLab/pmlb/"
    "0820182add20998ed3f88b30efd273107286c695/datasets/",
)
_DEPAULMOVIE_URL = (
    "https://raw.githubusercontent.com/irecsys/CARSKit/"
    "0a1789fb0804b067cabd223c4b8fd8b4d2f6e881/context-aware_data_sets/Movie_DePaulMovie.zip"
)
_DRIFT_STREAMS_URL = (
    "https://raw.githubusercontent.com/vlosing/driftDatasets/"
    "01d08dec716870a36ea793e26e7e896ba921fe5d/realWorld/"
)


def _make_stream_source(
    title: str, credit: str, directory: str, checksums: dict[str, str]
) -> DatasetSource:
    return DatasetSource(
        title=title,
        credit=f"{credit}; collected by Losing, Hammer and Wersing",
        terms="Its repository asks for a citation, and states no other terms",
        files=tuple(
            DataFile(f"drift-streams/{name}", sha256, (f"{_DRIFT_STREAMS_URL}{directory}/{name}",))
            for name, sha256 in checksums.items()
        ),
    )


def _make_pmlb_source(name: str, title: str, sha256: str) -> DatasetSource:
    return DatasetSource(
        title=title,
        credit=f"PMLB (Olson et al., 2017), from the {_UCI_CREDIT}",
        terms="Published in an MIT-licensed repository; cite PMLB and the UCI dataset",
        files=(
            DataFile(
                f"pmlb/{name}.tsv.gz",
                sha256,
                tuple(f"{url}{name}/{name}.tsv.gz" for url in _PMLB_URLS),
            ),
        ),
    )


def _make_uci_file(path: str, sha256: str) -> DataFile:
    return DataFile(path, sha256, (_UCI_URL + path,))


SOURCES = {
    "rsasm": DatasetSource(
        title="Recommendation System for Angers Smart City (RS-ASM)",
        credit="Gutowski et al.",
        terms="Published in a GPL-3.0 repository, with no separate terms for the data",
        files=tuple(
            DataFile(f"rsasm/{name}", sha256, (_RSASM_URL + name,))
            for name, sha256 in _RSASM_CHECKSUMS.items()
        ),
        simulated_env_id="sim/RSASM-v0",
    ),
    "jester": DatasetSource(
        title="Jester 1: ratings of 100 jokes",
        credit="Goldberg, Roeder, Gupta and Perkins (2001)",
        terms="Free for research, with acknowledgement",
        files=(
            DataFile(
                "jester/jester_dataset_1_1.zip",
                "cb7841756ded125b15f3d95c9f8241224065e96354c132a46ae4214deeab7615",
                _JESTER_URLS,
            ),
        ),
        simulated_env_id="sim/Jester-v0",
    ),
    "movielens": DatasetSource(
        title="MovieLens 100K: ratings of 1,682 films",
        credit="GroupLens; Harper and Konstan (2015)",
        terms="Research use only, and no redistribution",
        files=(
            DataFile(
                "ml-100k/u.data", "06416e597f82b7342361e41163890c81036900f418ad91315590814211dca490"
            ),
            DataFile(
                "ml-100k/u.user", "f120e114da2e8cf314fd28f99417c94ae9ddf1cb6db8ce0e4b5995d40e90e62c"
            ),
        ),
        simulated_env_id="sim/MovieLens-v0",
        archive=DataFile(
            "ml-100k.zip",
            "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
            ("https://files.grouplens.org/datasets/movielens/ml-100k.zip",),
        ),
        optional_files=(DataFile("ml-100k/u.item", sha256=None),),
    ),
    "mushroom": DatasetSource(
        title="Mushroom: edible or poisonous",
        credit=_UCI_CREDIT,
        terms=_UCI_TERMS,
        files=(
            _make_uci_file(
                "mushroom/agaricus-lepiota.data",
                "e65d082030501a3ebcbcd7c9f7c71aa9d28fdfff463bf4cf4716a3fe13ac360e",
            ),
        ),
    ),
    "adult": DatasetSource(
        title="Adult: census records",
        credit=_UCI_CREDIT,
        terms=_UCI_TERMS,
        files=(
            _make_uci_file(
                "adult/adult.data",
                "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
            ),
            _make_uci_file(
                "adult/adult.test",
                "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
            ),
        ),
    ),
    "shuttle": _make_pmlb_source(
        "shuttle",
        "Shuttle: space shuttle states",
        "fb73571feabc1f0c10dc749acb28bf2d0efceeedca2115eafd79ad5b82cdcba0",
    ),
    "letter": _make_pmlb_source(
        "letter",
        "Letter: capital letters",
        "f8ffe4f9920dc63fb85b864cc1afffb66e45c6e302d175905fd7db04ba67b8c6",
    ),
    "magic": _make_pmlb_source(
        "magic",
        "MAGIC: gamma telescope showers",
        "c823ea26d676538f9194d41f290798ff2f3fe59255c340418fd9439d8fc9c07f",
    ),
    "pendigits": _make_pmlb_source(
        "pendigits",
        "Pendigits: handwritten digits",
        "73294fc30c2c50bf737c954d04cca3a1be69508535d3d52e2512ec88fefaad3f",
    ),
    "satimage": _make_pmlb_source(
        "satimage",
        "Satimage: Landsat land cover",
        "1ee8cf9693351db7afe68f6fc32942845caae3e1030c688efa6c5d0b24229f46",
    ),
    "mnist": _make_pmlb_source(
        "mnist",
        "MNIST: images of handwritten digits",
        "5b1d8788d9512819fd46d1acf1e86e70cb5f4418c8e8bfe299ebd3abf2188217",
    )._replace(
        credit="LeCun, Cortes and Burges, from PMLB (Olson et al., 2017)",
        terms="Published in an MIT-licensed repository; cite PMLB and MNIST",
    ),
    "electricity": _make_stream_source(
        "Electricity: price changes in New South Wales",
        "Harries (1999)",
        "Elec2",
        {
            "elec2_data.dat": "f96f3b096a5318c1dab465f9c64b50824f751d651a13b864137cfefac6a6bef2",
            "elec2_label.dat": "769805ed2f942698b72bb6398d1f685ddd2c8b01213334658df709466890c154",
        },
    ),
    "weather": _make_stream_source(
        "Weather: rain in Nebraska",
        "Elwell and Polikar (2011)",
        "weather",
        {
            "NEweather_data.csv": (
                "e38ef95890ec0df3daee0493e92e59c38ae1c27cd01c4805367f189d52dfeed9"
            ),
            "NEweather_class.csv": (
                "90f39b754a9c95fc34047beb41752ebeb6fa1cde4e2d03fad3d3c5a46aee360f"
            ),
        },
    ),
    "rialto": _make_stream_source(
        "Rialto: ten buildings in time-lapse images",
        "Losing, Hammer and Wersing (2016)",
        "rialto",
        {
            "rialto.data": "1ff9e55a52e9412adaed3773ab51ceedfa808901b6a15751d77c9ae326637ad5",
            "rialto.labels": "42c7fc42363c11f9da91caf9c115b82286228c59b74b19a8977af5d2034bca97",
        },
    ),
    "depaulmovie": DatasetSource(
        title="DePaulMovie: ratings of 79 films by situation",
        credit="Zheng, Mobasher and Burke (2015)",
        terms="Its authors ask for a citation, and state no other terms",
        files=(
            DataFile(
                "depaulmovie/Movie_DePaulMovie.zip",
                "6a7e7076b5de98fb7fd734fe817c97126262bf1a35267f5aca601b83a9abfbe3",
                (_DEPAULMOVIE_URL,),
            ),
        ),
    ),
    "movietweetings": DatasetSource(
        title="MovieTweetings 100K: tweeted ratings of 10,506 films",
        credit="Dooms, De Pessemier and Martens (2013)",
        terms="Published in an MIT-licensed repository; cite its paper",
        files=tuple(
            DataFile(f"movietweetings/{name}", sha256, (_MOVIETWEETINGS_URL + name,))
            for name, sha256 in _MOVIETWEETINGS_CHECKSUMS.items()
        ),
    ),
    "online-retail": DatasetSource(
        title="Online Retail: a year of a shop's invoices",
        credit=f"Chen, Sain and Guo (2012), from the {_UCI_CREDIT}",
        terms=_UCI_TERMS,
        files=(
            DataFile(
                "online-retail/online-retail-dataset.csv",
                "a2f79bbdd4463df6db8a3f5a50b9c980ae8f645a370bf5e2c0d6097f9e817b05",
                (_ONLINE_RETAIL_URL,),
            ),
        ),
    ),
    "kuairand": DatasetSource(
        title="KuaiRand-Pure: clicks on randomly exposed videos",
        credit="Gao et al. (2022)",
        terms="CC BY-SA 4.0",
        files=tuple(
            DataFile(f"kuairand/{name}", sha256, (_KUAIRAND_URL + name,))
            for name, sha256 in _KUAIRAND_CHECKSUMS.items()
        ),
    ),
    "food": DatasetSource(
        title="Food: preferences for 20 dishes",
        credit="Asoh, AIST",
        terms="Provided by its author on request",
        files=(DataFile("food/food.npz", sha256=None),),
        simulated_env_id="sim/Food-v0",
        request_instructions=(
            "Ask its author (Asoh, AIST) for the data, then run `gorthaur data import food RATINGS "
            "USERS --threshold N`, or pass it a directory in RS-ASM's three-file layout."
        ),
    ),
}


def get_source(name: str) -> DatasetSource:
    check_choice("dataset", name.casefold(), SOURCES)
    return SOURCES[name.casefold()]
