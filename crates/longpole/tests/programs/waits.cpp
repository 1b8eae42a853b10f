// C++'s ways to wait, then a crowd on one lock and one queue.
#include "blocking.h"
#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

int main() {
    volatile int main_tid = gettid();
    std::atomic<int> flag{0}, stage{0};
    std::promise<int> promise;
    std::thread other([&] {
        until_asleep(&main_tid);
        flag = 1;
        flag.notify_one();
        while (!stage) unseen_nap();
        until_asleep(&main_tid);
        promise.set_value(7);
    });
    flag.wait(0);
    stage = 1;
    printf("%d\n", promise.get_future().get());
    other.join();

    std::mutex mutex;
    std::condition_variable changed;
    long queued = 0, taken = 0;
    std::vector<std::thread> crowd;
    for (int n = 0; n < 8; n++) {
        crowd.emplace_back([&, produces = n % 2] {
            for (int round = 0; round < 5000; round++) {
                std::unique_lock lock(mutex);
                changed.wait(lock, [&] { return produces ? queued < 16 : queued > 0; });
                produces ? queued++ : (queued--, taken++);
                changed.notify_all();
            }
        });
    }
    for (auto &thread : crowd) thread.join();
    printf("%ld\n", taken);
}
