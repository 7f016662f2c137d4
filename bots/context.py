"""The container that builds and holds the service's parts. Services and views take only the parts that they use."""

import asyncio
from collections.abc import Awaitable, Callable

from shadowpost.bots.runtime.bot_registry import BotRegistry
from shadowpost.bots.runtime.clock import measure_clock_offset
from shadowpost.bots.runtime.platform_retry import PlatformRetrier
from shadowpost.bots.runtime.rate_limits import EngineQueue, RateLimiter
from shadowpost.bots.runtime.retention import Retention
from shadowpost.bots.runtime.route_catalog import RouteCatalog
from shadowpost.bots.runtime.scanner import ShadowScanner
from shadowpost.bots.runtime.task_supervisor import TaskSupervisor
from shadowpost.bots.runtime.topic_cache import TopicCache
from shadowpost.bots.services.carriers import CarrierService
from shadowpost.bots.services.claim_code import ClaimCode
from shadowpost.bots.services.drafts import DraftService
from shadowpost.bots.services.posts import PostService
from shadowpost.bots.services.share_collection import ShareCollector
from shadowpost.bots.services.vaults.card_texts import CardService
from shadowpost.bots.store import Store
from shadowpost.bots.store.database import Clock
from shadowpost.client.engine_protocol import Engine
from shadowpost.config.models import Config


class ServiceContext:
    def __init__(
        self,
        config: Config,
        store: Store,
        engine: Engine,
        clock: Clock,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
        print_line: Callable[[str], None] = print,
    ) -> None:
        self.config, self.limits = config, config.limits
        self.store, self.engine, self.clock = store, engine, clock
        self.print_line = print_line  # writes to the operator's console
        self.clock_offset = measure_clock_offset()  # its value when vault timers last compensated for a suspension
        self.tasks = TaskSupervisor(clock)
        self.engine_queue = EngineQueue(self.limits.engine_jobs, self.limits.engine_queue)
        self.send_limiter = RateLimiter(self.limits.sends_per_hour, 3600, clock)
        self.retention = Retention.from_limits(self.limits)
        self.retrier = PlatformRetrier(sleep)
        self.bots = BotRegistry(config.bots)
        self.topics = TopicCache(config.topics_folder)
        self.scanner = ShadowScanner(engine, self.topics)
        self.routes = RouteCatalog(self.bots, self.topics)
        self.claim_code = ClaimCode(print_line)
        self.drafts = DraftService(store, engine, self.topics, self.scanner, self.routes, self.retention, config.scheme)
        self.posts = PostService(store, self.tasks, self.bots, self.retrier, clock)
        self.carriers = CarrierService(store, self.bots, self.retrier)
        self.collector = ShareCollector(store, self.scanner, self.posts, self.retention, self.limits.reveal_seconds)
        self.cards = CardService(store, engine, self.topics, self.scanner)
