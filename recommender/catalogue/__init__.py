"""The known pages, their crawled content, and whether each may be recommended."""
